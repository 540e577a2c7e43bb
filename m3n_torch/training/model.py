"""The shape that every trained model has."""

from typing import Any

from torch import Tensor, nn


class StructuredModel(nn.Module):
    """An encoder of the inputs, and a layer that makes a structure of its output."""

    def __init__(self, encoder: nn.Module, layer: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.layer = layer

    def forward(self, inputs: dict[str, Tensor], layout: dict[str, Tensor]) -> Any:
        """The structure of a batch, from the keyword arguments of the encoder and of the layer."""
        return self.layer(self.encoder(**inputs), **layout)
