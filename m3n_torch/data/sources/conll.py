"""`data=conll`: column files and CoNLL-U."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from conllu.parser import DEFAULT_FIELDS

from m3n_torch.core.errors import InputError
from m3n_torch.data.example import Example
from m3n_torch.data.files import read_lines, write_lines
from m3n_torch.data.options import as_list, one_of
from m3n_torch.data.prediction import extra_columns
from m3n_torch.data.sequence import Results, SequenceSource
from m3n_torch.data.sources.columns import ColumnReader, format_columns
from m3n_torch.data.sources.conllu import format_conllu, is_conllu, read_conllu

log = logging.getLogger(__name__)


class Conll(SequenceSource):
    """Column files, or CoNLL-U if the name ends in .conllu or .conllu.gz.

    Args:
        input_columns: The columns that the model reads, counted from 0. The first is the word.
        tag_column: The column of the tag. -1 is the last.
        comments: Whether lines that start with # are comments; "auto" decides line by line.
        separator: "tab", "space" (any run of spaces and tabs), or "auto" to follow the first row.
        input_fields: The CoNLL-U fields that the model reads.
        tag_field: The CoNLL-U field of the tag.
        prediction_field: Where prediction writes in CoNLL-U. It adds to "misc", and replaces any
            other field.
        options: The options of `SequenceSource`.
    """

    def __init__(
        self,
        *files: Any,
        input_columns: Sequence[int] = (0,),
        tag_column: int = -1,
        comments: bool | str = "auto",
        separator: str = "auto",
        input_fields: Sequence[str] = ("form",),
        tag_field: str = "upos",
        prediction_field: str = "misc",
        **options: Any,
    ) -> None:
        super().__init__(*files, **options)
        self.input_columns = as_list("input_columns", input_columns, int)
        self.input_fields = as_list("input_fields", input_fields, str)
        # Counted from the end, an input column would move in a file without tags.
        if type(tag_column) is not int or min(self.input_columns) < 0:
            raise InputError(
                "data.input_columns and data.tag_column are numbers counted from 0, and only the "
                f"latter may be negative; got {self.input_columns} and {tag_column!r}"
            )
        fields = DEFAULT_FIELDS[1:]
        for field in self.input_fields:
            one_of("input_fields", field, fields)
        if tag_field in self.input_fields:
            raise InputError(f"data.tag_field={tag_field} cannot also be one of data.input_fields")
        self.tag_column = tag_column
        self.comments = one_of("comments", comments, ("auto", True, False))
        self.separator = one_of("separator", separator, ("auto", "tab", "space"))
        self.tag_field = one_of("tag_field", tag_field, fields)
        self.prediction_field = one_of("prediction_field", prediction_field, fields)

    def read(self, path: Path, labelled: bool) -> Iterator[Example]:
        lines = read_lines(path, self.encoding)
        if is_conllu(path):
            return read_conllu(path, lines, self.input_fields, self.tag_field if labelled else None)
        tag_column = self.tag_column if labelled else None
        reader = ColumnReader(
            path, lines, self.input_columns, tag_column, self.comments, self.separator
        )
        if not labelled:
            self._check_inputs(reader)
        return iter(reader)

    def write(self, path: Path, results: Results) -> None:
        def lines() -> Iterator[str]:
            for example, prediction in results:
                columns = extra_columns(prediction, self.label_names)
                if is_conllu(Path(example.origin)):
                    yield from format_conllu(example, columns, self.prediction_field)
                else:
                    yield from format_columns(example, columns)

        write_lines(path, lines(), self.encoding)

    def _check_inputs(self, reader: ColumnReader) -> None:
        """A file to label may or may not have tags, so its width cannot tell what is missing."""
        last = max(self.input_columns)
        if 0 <= self.tag_column < last < reader.width:
            log.warning(
                f"{reader.path}: reading columns {self.input_columns}. If the file lacks the tag "
                f"column {self.tag_column}, they have moved: set data.input_columns"
            )
        labels = set(getattr(self, "label_names", ()))
        if 1 < reader.width == max(reader.input_columns) + 1 and reader.known <= labels:
            log.warning(
                f"{reader.path}: the last column holds tags, but is read as an input. The model "
                f"needs the columns {self.input_columns} of its training file"
            )
