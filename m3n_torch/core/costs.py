"""Costs: how wrong a labeling is, given the gold one.

No cost is negative, and each is zero on gold. Against a candidate set, a label costs the least
that it would against any one candidate, so candidates are free.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from math import inf
from typing import Any, Self

import torch
from torch import Tensor

from m3n_torch.core.errors import check_entries, check_shape
from m3n_torch.core.labels import IGNORE, is_candidate_set

Numbers = Tensor | Sequence[Any]


class Cost:
    """The base of every cost."""

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """A copy with ``change`` applied to each tensor, such as a move to another device."""
        changed = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                setattr(changed, name, change(value))
        return changed

    def __repr__(self) -> str:
        given = (f"{name}={value}" for name, value in vars(self).items() if value is not None)
        return f"{type(self).__name__}({', '.join(given)})"


class ZeroOne(Cost):
    """1 for a labeling that is wrong anywhere. It does not decompose; losses treat it exactly."""


class PartCost(Cost, ABC):
    """A cost that is a sum over parts, so that a structure can add it to its scores."""

    edge: Tensor | None = None

    @abstractmethod
    def per_label(self, gold: Tensor, scores: Tensor) -> Tensor:
        """The cost of each label at each position, shaped like ``scores [..., K]``.

        ``gold`` holds labels ``[...]`` or a candidate set ``[..., K]``. Padding is marked by -100
        or by accepting every label, and costs nothing.
        """


class Hamming(PartCost):
    """One per wrong label, times ``class_weight[gold]`` ``[K]`` and ``position_weight`` ``[B, T]``.

    >>> cost = Hamming(class_weight=[1.0, 5.0])
    >>> cost.per_label(torch.tensor([0, 1]), torch.zeros(2, 2)).tolist()
    [[0.0, 1.0], [5.0, 0.0]]
    """

    def __init__(
        self, class_weight: Numbers | None = None, position_weight: Numbers | None = None
    ) -> None:
        self.class_weight = None if class_weight is None else checked_cost(_tensor(class_weight))
        self.position_weight = None if position_weight is None else _tensor(position_weight)

    def per_label(self, gold: Tensor, scores: Tensor) -> Tensor:
        cost = scores.new_ones(1)
        if self.class_weight is not None:
            check_shape("class_weight", self.class_weight, "[K]", scores.shape[-1:])
            cost = _against_gold(like(self.class_weight, scores).unsqueeze(-1), gold)
        if self.position_weight is not None:
            shape = scores.shape[-2:-1] if self.position_weight.dim() == 1 else scores.shape[:-1]
            check_shape("position_weight", self.position_weight, "[B, T] or [T]", shape)
            weight = _unless_padding(like(self.position_weight, scores).unsqueeze(-1), gold)
            cost = cost * checked_cost(weight)
        return _unless_right(cost, gold, scores.shape)


class Matrix(PartCost):
    """``matrix[gold, predicted]`` at each position. The diagonal is not used: gold is free."""

    def __init__(self, matrix: Numbers) -> None:
        self.matrix = checked_cost(_tensor(matrix))

    def per_label(self, gold: Tensor, scores: Tensor) -> Tensor:
        check_shape("the cost matrix", self.matrix, "[K, K]", (scores.shape[-1],) * 2)
        return _unless_right(_against_gold(like(self.matrix, scores), gold), gold, scores.shape)


class Parts(PartCost):
    """Costs given as tensors. Their entries on gold and in the padding are not used.

    Args:
        unary: shaped like the unary scores, ``[B, T, K]`` for a chain.
        edge: the cost of each pair of neighbouring labels, in any shape that the structure's
            pairwise scores may have. A pair is free only if both of its labels are right.
    """

    def __init__(self, unary: Numbers | None = None, edge: Numbers | None = None) -> None:
        if unary is None and edge is None:
            raise ValueError("Parts needs a unary cost, an edge cost or both, got neither")
        self.unary = None if unary is None else _tensor(unary)
        self.edge = None if edge is None else _tensor(edge)

    def per_label(self, gold: Tensor, scores: Tensor) -> Tensor:
        if self.unary is None:
            return torch.zeros_like(scores)
        check_shape("the unary cost", self.unary, "[B, T, K]", scores.shape)
        return checked_cost(_unless_right(like(self.unary, scores), gold, scores.shape))


def is_plain_hamming(cost: Cost | None) -> bool:
    """Whether this is exactly one per wrong label, which kernels add by themselves."""
    return type(cost) is Hamming and cost.class_weight is None and cost.position_weight is None


def checked_cost(cost: Tensor) -> Tensor:
    check_entries("a cost", cost, (cost >= 0) & (cost < inf), "be finite and not negative")
    return cost


def like(cost: Tensor, scores: Tensor) -> Tensor:
    # Only a copy from the host may skip the wait; one to the host has to finish first.
    return cost.to(scores, non_blocking=cost.is_cpu)


def _tensor(numbers: Numbers) -> Tensor:
    if isinstance(numbers, Tensor):
        return numbers
    return torch.tensor(numbers, dtype=torch.float64, device="cpu")


def _unless_padding(cost: Tensor, gold: Tensor) -> Tensor:
    padding = gold.all(-1) if is_candidate_set(gold) else gold == IGNORE
    return torch.where(padding.unsqueeze(-1), 0, cost)


def _unless_right(cost: Tensor, gold: Tensor, shape: Sequence[int]) -> Tensor:
    if is_candidate_set(gold):
        return torch.where(gold, 0, cost)
    index = gold.clamp(0, shape[-1] - 1).unsqueeze(-1)
    return _unless_padding(cost, gold).expand(shape).scatter(-1, index, 0)


def _against_gold(table: Tensor, gold: Tensor) -> Tensor:
    """Row ``gold`` of ``table [K, n]``, or the least entries of the candidates' rows."""
    if not is_candidate_set(gold):
        return table[gold.clamp(0, table.shape[0] - 1)]
    # Row by row, as all rows at once would take K times the memory of the scores.
    least = table.amax(0).expand(*gold.shape[:-1], -1)
    for label, row in enumerate(table):
        least = torch.where(gold[..., label, None], torch.minimum(least, row), least)
    return least
