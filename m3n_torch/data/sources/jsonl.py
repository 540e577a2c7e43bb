"""`data=jsonl`: one JSON object per line, with a list of tokens and a list of tags."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from m3n_torch.core.errors import InputError
from m3n_torch.data.example import Example, Prediction
from m3n_torch.data.files import read_lines, write_lines
from m3n_torch.data.options import as_list
from m3n_torch.data.sequence import Results, SequenceSource


class Jsonl(SequenceSource):
    """Lines such as `{"tokens": ["New", "York"], "tags": ["B-LOC", "I-LOC"]}`.

    Args:
        input_keys: The keys of the lists that the model reads. The first holds the words.
        tag_key: The key of the tags, which are strings or whole numbers.
        tag_names: The names that numbered tags stand for, as in a Hugging Face data set.
        prediction_key: The key that prediction adds, and the stem of the other keys that it adds.
        options: The options of `SequenceSource`.
    """

    def __init__(
        self,
        *files: Any,
        input_keys: Sequence[str] = ("tokens",),
        tag_key: str = "tags",
        tag_names: Sequence[str] | None = None,
        prediction_key: str = "predicted",
        **options: Any,
    ) -> None:
        super().__init__(*files, **options)
        self.input_keys = as_list("input_keys", input_keys, str)
        if tag_key in self.input_keys:
            raise InputError(f"data.tag_key={tag_key} cannot also be one of data.input_keys")
        self.tag_key = tag_key
        self.tag_names = None if tag_names is None else as_list("tag_names", tag_names, str)
        self.prediction_key = prediction_key

    def read(self, path: Path, labelled: bool) -> Iterator[Example]:
        for number, line in read_lines(path, self.encoding):
            if not line.strip():
                continue
            place = f"{path}, line {number}"
            entry = _parse(place, line)
            columns = [
                list(map(str, _items(place, entry, key, "input_keys"))) for key in self.input_keys
            ]
            tags = self._tags(place, entry) if labelled else None

            lists = dict(zip(self.input_keys, columns, strict=True))
            lists |= {} if tags is None else {self.tag_key: tags}
            if len(set(map(len, lists.values()))) > 1:
                sizes = ", ".join(f"{len(items)} in {key!r}" for key, items in lists.items())
                raise InputError(f"{place}: the lists differ in length: {sizes}")
            inputs = list(zip(*columns, strict=True))
            yield Example(inputs, tags, str(path), [number], (line, list(entry)))

    def write(self, path: Path, results: Results) -> None:
        write_lines(path, (self._format(*result) for result in results), self.encoding)

    def _tags(self, place: str, entry: dict) -> list[str]:
        tags = _items(place, entry, self.tag_key, "tag_key")
        for tag in tags:
            if type(tag) is int and not 0 <= tag < (len(self.tag_names or ()) or math.inf):
                raise InputError(f"{place}: the tag {tag} is negative or beyond data.tag_names")
        names = self.tag_names
        return [names[tag] if names and type(tag) is int else str(tag) for tag in tags]

    def _format(self, example: Example, prediction: Prediction) -> str:
        key = self.prediction_key
        added: dict[str, Any] = {key: prediction.tags}
        if prediction.marginals is not None:
            added[f"{key}_marginals"] = [
                dict(zip(self.label_names, row, strict=True))
                for row in prediction.marginals.astype(float).round(6).tolist()
            ]
        if prediction.k_best:
            added[f"{key}_k_best"] = [
                {"score": score, "tags": tags}
                for score, tags in prediction.k_best
                if score > -math.inf
            ]
        line, keys = example.record
        if taken := added.keys() & keys:
            raise InputError(
                f"{example.origin}, line {example.lines[0]} already has the key {min(taken)!r}: "
                "set data.prediction_key to another name"
            )
        # Extending the line's own text keeps every other value exactly as it was written.
        return f"{line.rstrip()[:-1]}, {json.dumps(added, ensure_ascii=False)[1:]}"


def _parse(place: str, line: str) -> dict:
    try:
        entry = json.loads(line)
    except RecursionError as error:
        raise InputError(f"{place} is nested too deeply") from error
    except ValueError as error:
        reason = str(error).replace("line 1 ", "")
        raise InputError(f"{place} is not a whole JSON object: {reason}") from error
    if not isinstance(entry, dict):
        raise InputError(f"{place}: expected one JSON object per line, got {line[:40]!r}")
    return entry


def _items(place: str, entry: dict, key: str, option: str) -> list:
    if key not in entry:
        raise InputError(
            f"{place} has no key {key!r}: set data.{option}. Its keys are {list(entry)[:20]}"
        )
    items = entry[key]
    if not isinstance(items, list) or not {str, int}.issuperset(map(type, items)):
        raise InputError(
            f"{place}: {key!r} must be a list of strings or whole numbers, got {items!r:.80}"
        )
    try:
        "".join(map(str, items)).encode()
    except UnicodeError as error:
        raise InputError(f"{place}: {key!r} holds half of a surrogate pair") from error
    return items
