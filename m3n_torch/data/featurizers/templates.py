"""Sparse indicator features from templates such as `word[-1]+word[0]`."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from hashlib import blake2b
from itertools import groupby
from typing import Any

import numpy as np
import torch

from m3n_torch.core.errors import InputError
from m3n_torch.data.example import Example
from m3n_torch.data.featurizers.base import Encoded, Featurizer, read_columns
from m3n_torch.data.options import at_least
from m3n_torch.data.ragged import Ragged, lengths_of, positions_within

_TERM = re.compile(r"\s*(word|lower|shape|column|(?:prefix|suffix)[1-9]\d*)\[([+-]?\d{1,4})\]\s*")
_OUTSIDE = np.uint64(0x9E3779B97F4A7C15)
"""The hash of any position before the start or after the end."""


class Templates(Featurizer):
    """Gives the encoder `features [B,T,F]`: for each template, the id of the feature that is on.

    A feature is a 64-bit hash of the strings that its template reads, so no feature string is
    ever built. The hashes seen in training are numbered from 1, and any other gets id 0.

    Args:
        templates: Each is `bias`, or terms joined by `+`. A term is an attribute and an offset,
            such as `suffix3[0]`. The attributes of the first input column are `word`, `lower`,
            `shape`, `prefixN` and `suffixN`. A template with `column` is applied once for each
            further input column.
        min_count: Features seen fewer times in training are dropped.
        max_features: Each template keeps at most this many, the most frequent ones.
    """

    def __init__(
        self, templates: Sequence[str], min_count: int = 1, max_features: int = 1_000_000
    ) -> None:
        if isinstance(templates, str) or not templates:
            raise InputError(f"templates must be a list such as ['word[0]'], got {templates!r}")
        self.templates = [_parse(template) for template in templates]
        self.min_count = at_least(0, "model.featurizer.min_count", min_count)
        self.max_features = at_least(1, "model.featurizer.max_features", max_features)

    def fit(self, examples: Sequence[Example]) -> None:
        num_columns = len(examples[0].inputs[0])
        tables = []
        for hashes in self._hash_features(examples, num_columns):
            values, counts = np.unique(hashes, return_counts=True)
            kept = np.argsort(-counts, kind="stable")[: self.max_features]
            tables.append(torch.from_numpy(np.sort(values[kept[counts[kept] >= self.min_count]])))
        if not any(map(len, tables)):
            raise InputError("the templates give no features; `column` needs a second input column")
        self.state = {"num_columns": num_columns, "tables": tables}

    def encoder_arguments(self) -> dict[str, Any]:
        return {"num_features": 1 + sum(map(len, self.state["tables"]))}

    def encode(self, examples: Sequence[Example]) -> Encoded:
        lengths, tables = lengths_of(examples), self.state["tables"]
        ids = np.zeros((len(tables), lengths.sum()), np.int32)
        first_id = 1
        features = self._hash_features(examples, self.state["num_columns"])
        for row, hashes, tensor in zip(ids, features, tables, strict=True):
            table = tensor.cpu().numpy()
            if len(table):
                place = np.searchsorted(table, hashes).clip(max=len(table) - 1)
                row[:] = np.where(table[place] == hashes, first_id + place, 0)
            first_id += len(table)
        ragged = Ragged(np.ascontiguousarray(ids.T), lengths)
        return Encoded(lengths, lambda indices: {"features": ragged.padded(indices)})

    def _hash_features(self, examples: Sequence[Example], num_columns: int) -> Iterator[np.ndarray]:
        """For each template, the hash of its feature at every position of every example."""
        columns = read_columns(examples, num_columns)
        lengths = lengths_of(examples)
        before = positions_within(lengths)
        after = np.repeat(lengths, lengths) - before - 1

        @cache
        def attribute_hashes(attribute: str, column: int) -> np.ndarray:
            strings, inverse = columns[column]
            return _hash(list(map(_attribute(attribute), strings)))[inverse]

        for terms in self.templates:
            per_column = any(attribute == "column" for attribute, _ in terms)
            for column in range(1, num_columns) if per_column else [0]:
                combined = np.zeros(len(before), np.uint64)
                for attribute, offset in terms:
                    hashes = attribute_hashes(attribute, column if attribute == "column" else 0)
                    inside = (before >= -offset) & (after >= offset)
                    term = np.where(inside, np.roll(hashes, -offset), _OUTSIDE)
                    # One round of a multiply-xorshift hash, so that the order of terms counts.
                    combined = (combined ^ term) * np.uint64(0xBF58476D1CE4E5B9)
                    combined ^= combined >> np.uint64(31)
                yield combined.view(np.int64)


def _parse(template: str) -> list[tuple[str, int]]:
    if template == "bias":
        return []
    terms = []
    for term in re.split(r"(?<!\[)\+", str(template)):
        match = _TERM.fullmatch(term)
        if match is None:
            raise InputError(
                f"cannot read {term!r} in the template {template!r}: expected word, lower, shape, "
                "prefixN, suffixN or column with an offset, as in 'word[-1]+suffix3[0]'"
            )
        terms.append((match[1], int(match[2])))
    return terms


def _attribute(name: str) -> Callable[[str], str]:
    if name.startswith(("prefix", "suffix")):
        size = int(name[len("prefix") :])
        part = slice(size) if name.startswith("prefix") else slice(-size, None)
        return lambda word: word.lower()[part]
    return {"lower": str.lower, "shape": _shape}.get(name, str)


def _shape(word: str) -> str:
    """Each run of capitals, small letters or digits as one sign.

    >>> _shape("McCoy-1984")
    'AaAa-0'
    """
    signs = (
        "A" if sign.isupper() else "a" if sign.isalpha() else "0" if sign.isdigit() else sign
        for sign in word
    )
    return "".join(sign for sign, _ in groupby(signs))


def _hash(strings: list[str]) -> np.ndarray:
    """Hashes that are the same in every process, unlike Python's own."""
    digests = b"".join(blake2b(text.encode(), digest_size=8).digest() for text in strings)
    return np.frombuffer(digests, "<u8")
