"""CoNLL-U files, whose comments, multiword tokens and empty nodes pass through unchanged."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from conllu.exceptions import ParseException
from conllu.parser import DEFAULT_FIELD_PARSERS, DEFAULT_FIELDS, parse_line

from m3n_torch.core.errors import InputError
from m3n_torch.data.example import Example
from m3n_torch.data.sources.columns import Lines

_ID_ONLY = {"id": DEFAULT_FIELD_PARSERS["id"]}
"""The other fields stay text, so they are written back exactly as they came."""


def is_conllu(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(".conllu")


def read_conllu(
    path: Path, lines: Lines, input_fields: Sequence[str], tag_field: str | None
) -> Iterator[Example]:
    """Yield the sentences. A record holds each line as text, or as a dict if it is a word."""
    words: list[dict] = []
    numbers: list[int] = []
    record: list[str | dict] = []

    def sentence() -> Example:
        inputs = [[word[field] for field in input_fields] for word in words]
        tags = None if tag_field is None else [word[tag_field] for word in words]
        return Example(inputs, tags, str(path), numbers, record)

    for number, line in lines:
        if not line.strip():
            record.append(line)
            yield sentence()
            words, numbers, record = [], [], []
        elif line.startswith("#") or type((word := _parse(path, number, line))["id"]) is tuple:
            record.append(line)
        elif word["id"] != len(words) + 1:
            raise InputError(
                f"{path}, line {number}: expected word {len(words) + 1}, got {word['id']}. "
                "Is a word or a blank line missing?"
            )
        elif tag_field not in (None, "feats", "misc") and word[tag_field] in ("_", ""):
            raise InputError(f"{path}, line {number}: the word has no {tag_field}")
        else:
            words.append(word)
            numbers.append(number)
            record.append(word)
    yield sentence()


def format_conllu(example: Example, columns: dict[str, list[str]], field: str) -> Iterator[str]:
    """A sentence's lines with `columns` added to MISC. The first replaces any other `field`."""
    rows = enumerate(zip(*columns.values(), strict=True))
    for entry in example.record:
        if isinstance(entry, dict):
            position, row = next(rows)
            word, added = dict(entry), dict(zip(columns, row, strict=True))
            if field != "misc":
                word[field] = added.pop("Predicted")
            misc = [] if word["misc"] == "_" else word["misc"].split("|")
            if taken := added.keys() & {part.partition("=")[0] for part in misc}:
                raise InputError(f"{example.locate(position)} already has {min(taken)}= in MISC")
            # A bar separates MISC's entries, so CoNLL-U escapes one inside a value.
            misc += [f"{key}=" + value.replace("|", r"\p") for key, value in added.items()]
            word["misc"] = "|".join(misc) or "_"
            entry = "\t".join(map(str, word.values()))
        yield entry


def _parse(path: Path, number: int, line: str) -> dict:
    try:
        word = parse_line(line.strip(" \t"), (*DEFAULT_FIELDS, "surplus"), _ID_ONLY)
    except (ParseException, ValueError) as error:
        raise InputError(f"{path}, line {number} is not CoNLL-U: {str(error)[:200]}") from error
    if len(word) != len(DEFAULT_FIELDS):
        count = "more" if "surplus" in word else len(word)
        raise InputError(f"{path}, line {number}: CoNLL-U has 10 columns, got {count}")
    return word
