"""Arrays of numbers, passed on as they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from m3n_torch.core.errors import InputError
from m3n_torch.data.example import Example
from m3n_torch.data.featurizers.base import Encoded, Featurizer
from m3n_torch.data.ragged import Ragged, lengths_of


class Dense(Featurizer):
    """Gives the encoder `features [B,T,*input_shape]` in float32."""

    reads = "arrays"

    def fit(self, examples: Sequence[Example]) -> None:
        self.state = {"input_shape": list(np.shape(examples[0].inputs)[1:])}

    def encoder_arguments(self) -> dict[str, Any]:
        return self.state

    def made_up_inputs(self, length: int) -> np.ndarray:
        return np.random.default_rng(length).random((length, *self.state["input_shape"]))

    def encode(self, examples: Sequence[Example]) -> Encoded:
        expected = self.state["input_shape"]
        for example in examples:
            if (shape := list(np.shape(example.inputs)[1:])) != expected:
                raise InputError(
                    f"{example.origin}: the model reads features of shape {expected} at each "
                    f"position, got {shape}"
                )
        with np.errstate(over="ignore"):
            values = np.concatenate([example.inputs for example in examples], dtype=np.float32)
        features = Ragged(values, lengths_of(examples))

        finite = np.isfinite(values).reshape(len(values), -1).all(1)
        if not finite.all():
            index, position = features.locate(int(finite.argmin()))
            raise InputError(
                f"{examples[index].locate(position)}: a feature is NaN or infinite in float32"
            )
        return Encoded(features.lengths, lambda indices: {"features": features.padded(indices)})
