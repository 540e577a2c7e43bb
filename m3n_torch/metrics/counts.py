"""Metrics that are a whole-number total divided by a count, so that ranks add up exactly."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from m3n_torch.core import IGNORE
from m3n_torch.core.errors import check_shape, check_tensor


def check_labelings(predicted: Tensor, gold: Tensor) -> None:
    check_tensor("gold", gold, "integer")
    check_tensor("predicted", predicted, "integer", gold.device)
    check_shape("predicted", predicted, "of gold", gold.shape)


def _wrong(predicted: Tensor, gold: Tensor) -> Tensor:
    check_labelings(predicted, gold)
    return (predicted != gold) & (gold != IGNORE)


class _Mean(Metric):
    """The mean of whole numbers, or 0 when there is nothing to count."""

    is_differentiable = False
    full_state_update = False
    total: Tensor
    count: Tensor

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("total", torch.tensor(0), dist_reduce_fx="sum")
        self.add_state("count", torch.tensor(0), dist_reduce_fx="sum")

    def add(self, values: Tensor) -> None:
        self.total += values.sum()
        self.count += len(values)

    def compute(self) -> Tensor:
        return self.total / self.count.clamp(min=1)


class LabelAccuracy(_Mean):
    """The share of labels that are right, for labelings of any shape.

    >>> LabelAccuracy()(torch.tensor([[0, 1, 2]]), torch.tensor([[0, 2, -100]]))
    tensor(0.5000)
    """

    higher_is_better = True

    def update(self, predicted: Tensor, gold: Tensor) -> None:
        kept = gold != IGNORE
        self.total += (kept & ~_wrong(predicted, gold)).sum()
        self.count += kept.sum()


class ExactMatch(_Mean):
    """The share of labelings `[B,...]` that have no wrong label."""

    higher_is_better = True

    def update(self, predicted: Tensor, gold: Tensor) -> None:
        self.add(~_wrong(predicted, gold).flatten(1).any(1))


class ZeroOneLoss(_Mean):
    """The share of labelings `[B,...]` that have a wrong label."""

    higher_is_better = False

    def update(self, predicted: Tensor, gold: Tensor) -> None:
        self.add(_wrong(predicted, gold).flatten(1).any(1))


class RankLoss(_Mean):
    """The mean number of labelings that score strictly above gold, each count capped at `k`.

    The count is exact below `k`, and costs one `topk(k)`.

    Args:
        k: The cap.
        num_labels: If given, gold with a label from here up, which the model lacks, counts as `k`.
    """

    higher_is_better = False

    def __init__(self, k: int = 10, num_labels: int | None = None, **options: Any) -> None:
        super().__init__(**options)
        if k < 1:
            raise ValueError(f"k must be at least 1, got {k}")
        self.k = k
        self.num_labels = num_labels

    def update(self, structure: Any, gold: Tensor) -> None:
        unknown = gold >= self.num_labels if self.num_labels else torch.zeros_like(gold).bool()
        gold = gold.masked_fill(unknown, 0)
        gold_score = structure.score(gold)

        rank = torch.zeros_like(gold_score, dtype=torch.int64)
        for labels in structure.topk(self.k)[1]:
            # Scoring each rival as gold was scored keeps rounding from breaking a tie. A slot
            # past the last labeling is all -100: it becomes gold, which does not count.
            rank += structure.score(torch.where(labels == IGNORE, gold, labels)) > gold_score
        self.add(rank.masked_fill(unknown.flatten(1).any(1), self.k))
