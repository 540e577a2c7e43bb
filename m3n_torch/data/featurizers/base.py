"""The contract between a sequence source and an encoder."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
from torch import Tensor

from m3n_torch.core.errors import InputError
from m3n_torch.data.example import Example
from m3n_torch.data.ragged import distinct


class Encoded(NamedTuple):
    """Each example's cost under the token budget, and the encoder's inputs for given indices."""

    sizes: np.ndarray
    collate: Callable[[np.ndarray], dict[str, Tensor]]


class Featurizer(ABC):
    """Turns examples into an encoder's inputs.

    It is part of the model's configuration, so that any encoder works with any file format.
    """

    reads = "tokens"
    """What it needs at each position: "tokens" or "arrays"."""

    state: dict[str, Any]
    """What `fit` learnt, as tensors and plain values. Checkpoints save and restore it."""

    @abstractmethod
    def fit(self, examples: Sequence[Example]) -> None:
        """Set `state` from the training examples."""

    @abstractmethod
    def encode(self, examples: Sequence[Example]) -> Encoded:
        """Do the work per example once, so that a batch only takes slices."""

    @abstractmethod
    def encoder_arguments(self) -> dict[str, Any]:
        """Keyword arguments of the encoder's constructor that follow from `state`."""

    def made_up_inputs(self, length: int) -> Any:
        """Inputs of an example to trace the encoder with. Every size of them follows `length`."""
        words = (f"{length}{'x' * position}" for position in range(1, length + 1))
        return [(word,) * self.state.get("num_columns", 1) for word in words]


def read_column(examples: Sequence[Example], column: int) -> tuple[list[str], np.ndarray]:
    """An input column's distinct strings, and every position's index among them.

    Featurizers then do their string work once per distinct string. Accents are composed (NFC), so
    that a word has the same features however it was typed.
    """
    typed, inverse = distinct(row[column] for example in examples for row in example.inputs)
    strings, merged = distinct(normalize("NFC", text) for text in typed)
    return strings, merged[inverse]


def read_columns(examples: Sequence[Example], count: int) -> list[tuple[list[str], np.ndarray]]:
    """`read_column` for all input columns, of which there must be `count`."""
    for example in examples:
        if set(map(len, example.inputs)) - {count}:
            position = next(at for at, row in enumerate(example.inputs) if len(row) != count)
            raise InputError(
                f"{example.locate(position)}: the model reads {count} input columns, "
                f"got {len(example.inputs[position])}"
            )
    return [read_column(examples, column) for column in range(count)]
