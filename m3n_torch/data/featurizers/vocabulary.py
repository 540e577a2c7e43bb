"""Token and character ids, for encoders that learn embeddings."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from m3n_torch.data.example import Example
from m3n_torch.data.featurizers.base import Encoded, Featurizer, read_columns
from m3n_torch.data.options import at_least
from m3n_torch.data.ragged import Ragged, lengths_of
from m3n_torch.nn.encoders.tokens import UNKNOWN

_FIRST_ID = UNKNOWN + 1
_SPELLING_END = 10
"""A long word is spelt by this many characters from each end."""


class Vocabulary(Featurizer):
    """Gives the encoder `tokens [B,T,C]`, one id per input column; 0 pads and 1 is unknown.

    Args:
        min_count: Rarer training strings are unknown, which teaches the model about new ones.
        lowercase: Whether the first column is looked up in lower case. Spellings keep their case.
        characters: Whether to add `spellings [W,L]`, the character ids of the batch's distinct
            words, and `spelling_index [B,T]`, each token's row in it.
    """

    def __init__(
        self, min_count: int = 2, lowercase: bool = False, characters: bool = False
    ) -> None:
        self.min_count = at_least(0, "model.featurizer.min_count", min_count)
        self.lowercase = lowercase
        self.characters = characters

    def fit(self, examples: Sequence[Example]) -> None:
        columns = read_columns(examples, len(examples[0].inputs[0]))
        counts = [np.bincount(inverse).tolist() for _, inverse in columns]
        words = columns[0][0]
        self.state = {
            "num_columns": len(columns),
            "columns": [
                self._frequent(zip(self._keys(column, strings), counts[column], strict=True))
                for column, (strings, _) in enumerate(columns)
            ],
            "characters": self._frequent((letter, 1) for word in words for letter in word),
        }

    def encoder_arguments(self) -> dict[str, Any]:
        sizes = {"vocabulary_sizes": [_FIRST_ID + len(known) for known in self.state["columns"]]}
        if self.characters:
            return {**sizes, "num_characters": _FIRST_ID + len(self.state["characters"])}
        return sizes

    def encode(self, examples: Sequence[Example]) -> Encoded:
        lengths = lengths_of(examples)
        columns = read_columns(examples, self.state["num_columns"])
        ids = [
            _look_up(self._keys(column, strings), self.state["columns"][column])[inverse]
            for column, (strings, inverse) in enumerate(columns)
        ]
        tokens = Ragged(np.stack(ids, axis=1), lengths)
        if not self.characters:
            return Encoded(lengths, lambda indices: {"tokens": tokens.padded(indices)})

        words, inverse = columns[0]
        word_ids = Ragged(inverse, lengths)
        short = ["", *map(_shorten, words)]
        spellings = Ragged(_look_up("".join(short), self.state["characters"]), lengths_of(short))

        def collate(indices: np.ndarray) -> dict[str, Tensor]:
            # The padding becomes the empty word, at index 0.
            padded = word_ids.padded(indices, fill=-1) + 1
            used, spelling_index = torch.unique(padded, return_inverse=True)
            return {
                "tokens": tokens.padded(indices),
                "spellings": spellings.padded(used.numpy()),
                "spelling_index": spelling_index,
            }

        return Encoded(lengths, collate)

    def _keys(self, column: int, strings: list[str]) -> list[str]:
        return [text.lower() for text in strings] if self.lowercase and column == 0 else strings

    def _frequent(self, counts: Iterable[tuple[str, int]]) -> list[str]:
        totals: Counter[str] = Counter()
        for text, count in counts:
            totals[text] += count
        return [text for text, total in totals.items() if total >= self.min_count]


def _look_up(strings: Iterable[str], known: list[str]) -> np.ndarray:
    ids = {text: index for index, text in enumerate(known, _FIRST_ID)}
    return np.array([ids.get(text, UNKNOWN) for text in strings], np.int64)


def _shorten(word: str) -> str:
    return word[:_SPELLING_END] + word[_SPELLING_END:][-_SPELLING_END:]
