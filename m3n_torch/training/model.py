"""The shape that every trained model has."""

from typing import Any

import torch
from torch import Tensor, nn

from m3n_torch.data.batching import Batch


class StructuredModel(nn.Module):
    """An encoder of the inputs, and a layer that makes a structure of its output."""

    def __init__(self, encoder: nn.Module, layer: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.layer = layer

    def forward(self, inputs: dict[str, Tensor], layout: dict[str, Tensor]) -> Any:
        """The structure of a batch, from the keyword arguments of the encoder and of the layer."""
        return self.layer(self.encoder(**inputs), **layout)


def on_device(batch: Batch, device: torch.device) -> Batch:
    """Move a batch from the CPU."""
    if device.type == "cpu":
        return batch

    def move(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: tensor.to(device, non_blocking=True) for name, tensor in tensors.items()}

    gold = None if batch.gold is None else batch.gold.to(device, non_blocking=True)
    return batch._replace(inputs=move(batch.inputs), layout=move(batch.layout), gold=gold)
