"""Tables for the terminal and the log."""

from collections.abc import Sequence


def table(rows: Sequence[Sequence[str]]) -> str:
    """Plain aligned columns under the first row. Nothing in a cell is interpreted.

    >>> print(table([["name", "f1"], ["[b]PER", "0.9"]]))
    name    f1
    ------  ---
    [b]PER  0.9
    """
    cells = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def metrics_table(metrics: dict[str, float], *, per_type: bool = False) -> str:
    """One column for each split and one row for each metric in keys like `test/f1/PER`."""
    keys = [key.split("/", 1) for key in metrics if per_type or key.count("/") == 1]
    splits = list(dict.fromkeys(split for split, _ in keys))
    rows = [
        [name, *(figure(metrics.get(f"{split}/{name}")) for split in splits)]
        for name in dict.fromkeys(name for _, name in keys)
    ]
    return table([["", *splits], *rows])


def figure(value: float | None) -> str:
    """A number to four decimals, or nothing."""
    if value is None:
        return ""
    return str(value) if isinstance(value, int) else f"{value:.4f}"
