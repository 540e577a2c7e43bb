"""Losses on the probability of the whole gold labeling."""

from math import inf

from torch import Tensor

from m3n_torch.core import Structure
from m3n_torch.core.costs import Cost, ZeroOne
from m3n_torch.losses.common import (
    check_arguments,
    exponential,
    reduced_violation,
    smooth_violation,
)
from m3n_torch.losses.margin import hinge_loss
from m3n_torch.losses.reduction import Reduction, reduce


def log_loss(
    structure: Structure,
    gold: Tensor,
    *,
    cost: Cost | None = None,
    temperature: float = 1.0,
    weight: Tensor | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """``t * log sum_y exp((cost(gold, y) + score(y) - score(gold)) / t)`` at temperature t.

    By default this is ``-log P(gold)``, the loss of a conditional random field. With a cost it is
    softmax-margin, which falls to :func:`hinge_loss` as t goes to 0. With a candidate set, it
    sums over the candidates in the same way: the marginal likelihood.

    >>> import torch, m3n_torch as m3n
    >>> log_loss(m3n.Chain(torch.zeros(1, 3, 2), torch.zeros(2, 2)), torch.tensor([[0, 1, 0]]))
    tensor(2.0794)
    """
    check_arguments(structure, cost)
    if not 0 <= temperature < inf:
        raise ValueError(f"temperature must be finite and not negative, got {temperature}")
    if temperature == 0:
        return hinge_loss(structure, gold, cost=cost, weight=weight, reduction=reduction)
    if not isinstance(cost, ZeroOne):
        return reduced_violation(structure, gold, cost, temperature, weight, reduction)
    losses = smooth_violation(structure, gold, cost, temperature)
    return reduce(losses, structure, gold, weight, reduction)


def exp_loss(
    structure: Structure,
    gold: Tensor,
    *,
    cost: Cost | None = None,
    weight: Tensor | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """``sum_{y != gold} exp(cost(gold, y) + score(y) - score(gold))``, or ``1 / P(gold) - 1``.

    It overflows once the log loss passes 88.7 (709.8 in float64). That example's loss is then
    ``+inf`` and it has no gradient. An untrained model gets there at ``T * log(K) > 88.7``, so use
    it on short sequences, or after some training with another loss.
    """
    losses = exponential(log_loss(structure, gold, cost=cost, reduction="none"))
    return reduce(losses, structure, gold, weight, reduction)
