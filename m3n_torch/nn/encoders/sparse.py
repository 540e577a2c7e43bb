"""A linear model over sparse indicator features."""

import torch
from torch import Tensor, nn

from m3n_torch.core.tracing import is_exporting


class SparseLinear(nn.Module):
    """Sums the weight rows of the features that are on at each position.

    Forward and backward cost O(features that are on), whatever `num_features` is: the input is a
    list of ids, and the weight's gradient is a sparse tensor.

    Args:
        num_features: Number of feature ids. Id 0 means "no feature".
        output_size: Size of the vector made for each position.
    """

    def __init__(self, num_features: int, output_size: int) -> None:
        super().__init__()
        self.weights = nn.EmbeddingBag.from_pretrained(
            torch.zeros(num_features, output_size), freeze=False, mode="sum", sparse=True
        )

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        """Score feature ids `[B,T,F]`."""
        ids = torch.where(mask.bool()[..., None], features, 0).flatten(0, 1)
        # Weighting id 0 by zero keeps the fast kernels, which `padding_idx` would give up.
        present = (ids != 0).to(self.weights.weight.dtype)
        if is_exporting():
            # ONNX has no embedding bag, and its exporter's stand-in is a slow loop.
            scores = (self.weights.weight[ids.long()] * present[..., None]).sum(1)
        else:
            scores = self.weights(ids, per_sample_weights=present)
        return scores.unflatten(0, mask.shape)
