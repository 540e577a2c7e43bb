"""From one loss per example to one number."""

from typing import Literal

import torch
from torch import Tensor

from m3n_torch.core import Structure
from m3n_torch.core.errors import check_entries, check_shape, check_tensor

Reduction = Literal["none", "sum", "mean", "token_mean"]


def reduce(
    losses: Tensor, structure: Structure, gold: Tensor, weight: Tensor | None, reduction: Reduction
) -> Tensor:
    """Weigh and reduce. Means divide by a count, never by the weights, and are 0 over nothing."""
    if weight is not None:
        check_tensor("weight", weight, "real", losses.device)
        check_shape("weight", weight, "[B]", losses.shape)
        check_entries("weight", weight, weight >= 0, "not be negative")
        left_out = (weight == 0) & ~losses.isfinite()
        losses = torch.where(left_out, 0, losses) * weight.to(losses.dtype)
    if reduction == "mean":
        return losses.mean() if losses.numel() else losses.sum()
    if reduction == "sum":
        return losses.sum()
    if reduction == "token_mean":
        return losses.sum() / structure.count_tokens(gold).clamp(min=1)
    if reduction == "none":
        return losses
    raise ValueError(f"reduction must be 'none', 'sum', 'mean' or 'token_mean', got {reduction!r}")
