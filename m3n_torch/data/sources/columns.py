"""Column files: one token per line, and a blank line after each sentence."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from operator import itemgetter
from pathlib import Path

from conllu.parser import DEFAULT_FIELDS

from m3n_torch.core.errors import InputError
from m3n_torch.data.example import MAX_LENGTH, Example
from m3n_torch.data.labels import mark_spans

log = logging.getLogger(__name__)

Lines = Iterable[tuple[int, str]]

_SAMPLE_LINES = 10_000
_SPACED_FIELD = re.compile(r"[^ \t]+")
"""Unlike `str.split`, this leaves a no-break space inside its token."""
_METADATA = re.compile(r"# [^\t=]+ =( |$)")


class ColumnReader:
    """Reads one file. Its first lines tell the separator, the width and what tags look like.

    Each example's record holds its lines, each with the separator to append columns with, or
    None if the line is not a token.
    """

    def __init__(
        self,
        path: Path,
        lines: Lines,
        input_columns: Sequence[int],
        tag_column: int | None,
        comments: bool | str,
        separator: str,
    ) -> None:
        self.path = path
        self.comments = comments
        self.warned_of_comments = False
        sample = list(islice(lines := iter(lines), _SAMPLE_LINES))
        self.lines = chain(sample, lines)

        rows = _surest_rows(sample, comments)
        self.first_line, first = rows[0] if rows else (1, "")
        self.tabbed = "\t" in first.strip(" \t") if separator == "auto" else separator == "tab"
        self.width = self._commonest_width([line for _, line in rows] or [first])
        self.tag_column = tag_column
        self.input_columns = self._resolve(input_columns) if rows else input_columns
        self.telling_column = -1 if tag_column is None else tag_column
        self.known: set[str] = set()
        table = [fields for _, line in rows if len(fields := self._split(line)) == self.width]
        self.known = {fields[self.telling_column] for fields in table}
        if table:
            self._check_layout(table)

    def __iter__(self) -> Iterator[Example]:
        rows: list[list[str]] = []
        numbers: list[int] = []
        record: list[tuple[str, str | None]] = []
        separator = "\t" if self.tabbed or self.width == 1 else " "
        for number, line in self.lines:
            if _is_break(line):
                record.append((line, None))
                yield self._example(rows, numbers, record)
                rows, numbers, record = [], [], []
            elif line[0] == "#" and self._is_comment(number, line, in_sentence=bool(rows)):
                record.append((line, None))
            else:
                rows.append(self._row(number, line))
                numbers.append(number)
                last_is_empty = not rows[-1][-1].strip(" ")
                record.append((line if last_is_empty else line.rstrip(" \t"), separator))
                if len(rows) > MAX_LENGTH:
                    raise self._example(rows, numbers, record).too_long()
        yield self._example(rows, numbers, record)

    def _example(self, rows: list[list[str]], numbers: list[int], record: list) -> Example:
        inputs = list(zip(*(map(itemgetter(at), rows) for at in self.input_columns), strict=True))
        tags = None if self.tag_column is None else [row[self.tag_column] for row in rows]
        if self.tabbed:
            for number, row in zip(numbers, inputs, strict=True):
                if not row[0]:
                    raise InputError(
                        f"{self.path}, line {number} has no word in column {self.input_columns[0]}"
                        " (the first of data.input_columns, counted from 0)"
                    )
        return Example(inputs, tags, str(self.path), numbers, record)

    def _commonest_width(self, lines: list[str]) -> int:
        """Of the widths that the first line can have, the one that most lines can."""
        widths = [len(fields) for fields in self._splits(lines[0])]
        if len(set(widths)) == 1:
            return widths[0]
        counts = Counter(chain.from_iterable({*map(len, self._splits(line))} for line in lines))
        return max(widths, key=counts.__getitem__)

    def _resolve(self, input_columns: Sequence[int]) -> Sequence[int]:
        """Check the chosen columns against the file's width."""
        tag_columns = [] if self.tag_column is None else [self.tag_column]
        if not tag_columns and self.width == len(input_columns):
            # An unlabelled file may hold the input columns alone, in their order in the file.
            return [sorted(input_columns).index(column) for column in input_columns]
        fits = all(-self.width <= at < self.width for at in (*input_columns, *tag_columns))
        if not fits or any(
            (at - tag) % self.width == 0 for at in input_columns for tag in tag_columns
        ):
            tags = f" and a different one, data.tag_column={self.tag_column}" if tag_columns else ""
            raise InputError(
                f"{self.path}, line {self.first_line} has {self.width} column(s) separated by tabs "
                f"or spaces, but it needs data.input_columns={list(input_columns)}{tags} "
                "(counted from 0)"
            )
        return input_columns

    def _check_layout(self, table: list[list[str]]) -> None:
        """Point out the layouts that would otherwise be misread silently."""
        if all(len(field) > 2 and field[0] == field[-1] == '"' for field in chain(*table)):
            raise InputError(f"{self.path} has every field in quotes: save it without them")
        columns = list(zip(*table, strict=True))
        for column in self.input_columns:
            if not any(columns[column]):
                log.warning(f"{self.path}: column {column} of data.input_columns is empty")
        if _counts_up(columns[self.input_columns[0]]):
            doubt = (
                f"{self.path}: column {self.input_columns[0]} numbers the tokens, but is read as "
                "the words. Set data.input_columns"
            )
            if self.width == len(DEFAULT_FIELDS):
                raise InputError(f"{doubt} or, if the file is CoNLL-U, name it *.conllu")
            log.warning(doubt)
        if self.tag_column is None or mark_spans(self.known):
            return
        if table[0][self.tag_column].lower() in ("tag", "tags", "label", "labels"):
            log.warning(
                f"{self.path}, line {self.first_line} is read as a token. If it is a header, "
                "remove it"
            )
        for column, fields in enumerate(columns):
            if mark_spans(fields):
                log.warning(
                    f"{self.path}: column {column} looks like span tags, but the tags are read "
                    f"from data.tag_column={self.tag_column}"
                )

    def _splits(self, line: str) -> list[list[str]]:
        """The ways to read a line: tabs in a row enclose empty cells, or only align the columns."""
        if not self.tabbed:
            return [_SPACED_FIELD.findall(line)]
        cells = _cells(line.rstrip(" \t"))
        return [cells, list(filter(None, cells)), _cells(line)]

    def _split(self, line: str) -> list[str]:
        """A line's fields, as many as the file has columns if that can be."""
        splits = self._splits(line)
        for fields in splits:
            if len(fields) == self.width:
                return fields
        # Spaces stand in for tabs only in a line that has none, or "New York" could pass for two.
        if len(splits[0]) == 1 and self._fits(spaced := _SPACED_FIELD.findall(line)):
            return spaced
        return splits[0]

    def _fits(self, fields: list[str]) -> bool:
        return len(fields) == self.width and fields[self.telling_column] in self.known

    def _row(self, number: int, line: str) -> list[str]:
        fields = self._split(line)
        if len(fields) == self.width:
            return fields
        advice = "Each line holds one token"
        if self.tag_column is None and not self.tabbed:
            advice += "; if tokens contain spaces, set data.separator=tab"
        raise InputError(
            f"{self.path}, line {number} has {len(fields)} column(s) separated by "
            f"{'tabs' if self.tabbed else 'spaces'}, but line {self.first_line} has "
            f"{self.width}: {line[:80]!r}. {advice}"
        )

    def _is_comment(self, number: int, line: str, in_sentence: bool) -> bool:
        """Whether a line that starts with # is a comment, and not the token # or a hashtag."""
        if self.comments != "auto":
            return bool(self.comments)
        if not in_sentence and _METADATA.match(line):
            return True
        fields = self._split(line)
        if len(fields) != self.width:
            # Inside a sentence, a short row is more likely a token that has lost a column.
            return not in_sentence or len(_SPACED_FIELD.findall(line)) > self.width
        start = fields[0] if self.tabbed else " ".join(fields)
        if in_sentence or self._fits(fields) or not start.startswith("# "):
            return False
        if not self.warned_of_comments:
            self.warned_of_comments = True
            log.warning(
                f"{self.path}, line {number}: {line!r} is read as a comment, as is any later line "
                "like it. If it is a token, set data.comments=false"
            )
        return True


def format_columns(example: Example, columns: dict[str, list[str]]) -> Iterator[str]:
    """A sentence's lines, with `columns` appended to those of its tokens."""
    rows = zip(*columns.values(), strict=True)
    for line, separator in example.record:
        yield line if separator is None else separator.join((line, *next(rows)))


def _surest_rows(lines: Lines, comments: bool | str) -> list[tuple[int, str]]:
    """The lines that cannot be comments or, if all start with #, those that least look like one."""
    rows = [(number, line) for number, line in lines if not _is_break(line)]
    return [row for row in rows if not row[1].startswith("#")] or [
        row for row in rows if comments is False or not row[1].startswith("# ")
    ]


def _cells(line: str) -> list[str]:
    return [cell.strip(" ") or cell for cell in line.split("\t")]


def _counts_up(fields: Sequence[str]) -> bool:
    """Whether most fields are one more than the field before, as token numbers are."""
    numbers = [int(field) for field in fields if field.isdecimal() and len(field) < 10]
    return 2 * sum(b == a + 1 for a, b in pairwise(numbers)) >= len(fields)


def _is_break(line: str) -> bool:
    return not line or line.isspace() or line.startswith("-DOCSTART-")
