"""Scores made safe to add up: no padding, no NaN, and the largest of each part at 0."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from m3n_torch.ops.chain.scores import Scores, first_kept, last_kept, per_position


class Levelled(NamedTuple):
    unary: Tensor
    transition: Tensor  # [1, K, K], [B, K, K], or [B, T, K, K] where [:, t] leads into t
    start: Tensor
    end: Tensor
    kept: Tensor
    first: Tensor
    peaks: Tensor  # [3, B, T]: what was subtracted, laid out like the parts of a path

    @classmethod
    def of(cls, scores: Scores) -> "Levelled":
        kept = scores.kept()
        first = first_kept(kept)
        transition = scores.transition
        if transition.dim() == 4:
            transition = torch.nn.functional.pad(transition, (0, 0, 0, 0, 1, 0))
        elif transition.dim() == 2:
            transition = transition.unsqueeze(0)
        unary, unary_peak = _level(scores.unary, (2,))
        transition, edge_peak = _level(transition, (-2, -1))
        (start, start_peak), (end, end_peak) = (_level(part, (0,)) for part in scores.boundaries())
        incoming_peak = torch.where(first, start_peak, per_position(edge_peak)[..., 0, 0])
        peaks = [unary_peak.squeeze(2), incoming_peak, torch.where(last_kept(kept), end_peak, 0)]
        return cls(
            unary, transition, start, end, kept, first, torch.where(kept, torch.stack(peaks), 0)
        )

    def per_step(self) -> list[Tensor]:
        """The inputs that a scan needs for :meth:`matrix`, to be listed last."""
        return [self.transition] if self.transition.dim() == 4 else []

    def matrix(self, slices: Sequence[Tensor]) -> Tensor:
        """The matrices that lead into the position that a scan is at, ``[B or 1, K, K]``."""
        return slices[-1] if self.transition.dim() == 4 else self.transition


def _level(scores: Tensor, dims: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Scores less their peak, and the peak. NaN and ``+inf`` move into the peak."""
    broken = ~(scores < inf)
    top = scores.detach().masked_fill(broken, inf).amax(dims, keepdim=True)
    top = top.masked_fill(top == -inf, 0)
    return torch.where(top == inf, 0, scores - top), top
