"""The scores of a batch of chains, and how to find a position's neighbours in them."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

Keep = Literal["nothing", "messages", "entropies"]
Gradients = tuple[Tensor, Tensor, Tensor, Tensor]
"""For the unary, transition, start and end scores. The last two are ``[K]`` even when absent."""
Summing = tuple[float, bool, int]
"""For a loss summed over the batch: the margin, whether it is smooth, and what to divide by."""


class Scores(NamedTuple):
    """Checked tensors on one device, all float32 or all float64, with any strides."""

    unary: Tensor  # [B, T, K]
    transition: Tensor  # [K, K], [B, K, K] or [B, T-1, K, K], indexed [previous, next]
    start: Tensor | None  # [K]
    end: Tensor | None  # [K]
    mask: Tensor | None  # [B, T], boolean

    def kept(self) -> Tensor:
        if self.mask is not None:
            return self.mask
        return self.unary.new_ones(self.unary.shape[:2], dtype=torch.bool)

    def boundaries(self) -> tuple[Tensor, Tensor]:
        """The start and end scores, with zeros for those that are absent."""
        zeros = self.unary.new_zeros(self.unary.shape[2])
        return zeros if self.start is None else self.start, zeros if self.end is None else self.end


def previous_kept(kept: Tensor) -> Tensor:
    """``[B, T]``: the nearest kept position before each position, or -1."""
    own = torch.where(kept, torch.arange(kept.shape[1], device=kept.device), -1)
    return torch.nn.functional.pad(own, (1, 0), value=-1).cummax(1).values[:, :-1]


def next_kept(kept: Tensor) -> Tensor:
    """``[B, T]``: the nearest kept position after each position, or T."""
    return kept.shape[1] - 1 - previous_kept(kept.flip(1)).flip(1)


def first_kept(kept: Tensor) -> Tensor:
    """Boolean ``[B, T]``, True at the first kept position of each example."""
    return kept & (kept.long().cumsum(1) == 1)


def last_kept(kept: Tensor) -> Tensor:
    return first_kept(kept.flip(1)).flip(1)


def matrix_index(transition: Tensor, into: Tensor) -> tuple[Tensor, ...]:
    """The leading indices of the matrices that lead into positions ``into [B, T]``.

    A position with no such matrix gets that of its nearest neighbour, so T must be at least 2.
    """
    if transition.dim() == 2:
        return ()
    example = torch.arange(into.shape[0], device=into.device).unsqueeze(1)
    if transition.dim() == 3:
        return (example,)
    return example, (into - 1).clamp(0, transition.shape[1] - 1)


def per_position(transition: Tensor) -> Tensor:
    """Transitions as a view that broadcasts to ``[B, T-1, K, K]``."""
    return transition.unsqueeze(1) if transition.dim() == 3 else transition


def onward_scores(scores: Scores, labels: Tensor, following: Tensor) -> Tensor:
    """``[B, T, K]``: the score of going from each label to ``labels`` at the next kept position.

    At the last kept position that is the end score. ``following`` is :func:`next_kept`.
    """
    _, length, num_labels = scores.unary.shape
    onward = scores.boundaries()[1].expand_as(scores.unary)
    if length > 1:
        target = labels.gather(1, following.clamp(max=length - 1)).clamp(0, num_labels - 1)
        columns = scores.transition.mT[*matrix_index(scores.transition, following), target]
        onward = torch.where((following < length).unsqueeze(2), columns, onward)
    return onward
