"""Sequences of different lengths in one flat array, padded a batch at a time."""

from collections.abc import Iterable, Sized
from typing import Any

import numpy as np
import torch
from torch import Tensor


def lengths_of(sequences: Iterable[Sized]) -> np.ndarray:
    return np.fromiter(map(len, sequences), np.int64)


def positions_within(lengths: np.ndarray) -> np.ndarray:
    """Number the positions of sequences that lie end to end.

    >>> positions_within(np.array([2, 0, 3])).tolist()
    [0, 1, 0, 1, 2]
    """
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def distinct(strings: Iterable[str]) -> tuple[list[str], np.ndarray]:
    """The distinct strings in order of appearance, and each string's index among them."""
    indices: dict[str, int] = {}
    inverse = np.array([indices.setdefault(text, len(indices)) for text in strings], np.int64)
    return list(indices), inverse


def padding_mask(lengths: np.ndarray) -> np.ndarray:
    """`[B,T]`, true at kept positions. T is at least 1, which convolutions and LSTMs need."""
    return np.arange(lengths.max(initial=1)) < lengths[:, None]


def pad(values: np.ndarray, lengths: np.ndarray, fill: Any = 0) -> np.ndarray:
    """Lay out sequences that lie end to end in `values` as the rows of `[B,T,...]`."""
    mask = padding_mask(lengths)
    padded = np.full(mask.shape + values.shape[1:], fill, values.dtype)
    padded[mask] = values
    return padded


class Ragged:
    """Sequences that lie end to end along the first axis of `values`.

    >>> Ragged(np.arange(1, 6), np.array([2, 3])).padded(np.array([1, 0])).tolist()
    [[3, 4, 5], [1, 2, 0]]
    """

    def __init__(self, values: np.ndarray, lengths: np.ndarray) -> None:
        self.values = values
        self.lengths = lengths
        self.starts = np.cumsum(lengths) - lengths

    def __getitem__(self, index: int) -> np.ndarray:
        return self.values[self.starts[index] : self.starts[index] + self.lengths[index]]

    def locate(self, offset: int) -> tuple[int, int]:
        """The sequence, and the position within it, of an offset into `values`."""
        index = int(np.searchsorted(self.starts, offset, side="right")) - 1
        return index, offset - int(self.starts[index])

    def joined(self, indices: np.ndarray) -> np.ndarray:
        """The chosen sequences, end to end."""
        lengths = self.lengths[indices]
        return self.values[np.repeat(self.starts[indices], lengths) + positions_within(lengths)]

    def padded(self, indices: np.ndarray, fill: int = 0) -> Tensor:
        """The chosen sequences as `[B,T,...]`."""
        return torch.from_numpy(pad(self.joined(indices), self.lengths[indices], fill))
