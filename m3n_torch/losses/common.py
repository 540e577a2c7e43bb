"""What the losses share: candidate sets, and the rules for forbidden gold and NaN."""

from math import inf

import torch
from torch import Tensor

from m3n_torch.core import Structure
from m3n_torch.core.costs import Cost, PartCost
from m3n_torch.core.errors import UnsupportedError
from m3n_torch.core.labels import is_candidate_set
from m3n_torch.core.numerics import carry_nan, not_negative
from m3n_torch.core.structure import capability
from m3n_torch.losses.reduction import Reduction, reduce


def check_arguments(structure: Structure, cost: Cost | None) -> None:
    if not isinstance(structure, Structure):
        kind = type(structure).__name__
        raise TypeError(f"structure must be a Structure, such as m3n.Chain, got {kind}")
    if cost is not None and not isinstance(cost, Cost):
        raise TypeError(f"cost must be None or an object from m3n.costs, got {type(cost).__name__}")


def part_cost(cost: Cost | None, purpose: str) -> PartCost | None:
    if cost is not None and not isinstance(cost, PartCost):
        raise UnsupportedError(f"{purpose} needs a cost that is a sum over parts, got {cost!r}")
    return cost


def reduced_violation(
    structure: Structure,
    gold: Tensor,
    cost: Cost | None,
    temperature: float,
    weight: Tensor | None,
    reduction: Reduction,
) -> Tensor:
    """The weighted and reduced :func:`violation`, by the structure's shortcut if it has one."""
    if weight is None and reduction in ("mean", "sum") and not is_candidate_set(gold):
        total = structure.summed_violation(gold, cost, temperature, reduction == "mean")
        if total is not None:
            return total
    return reduce(violation(structure, gold, cost, temperature), structure, gold, weight, reduction)


def violation(structure: Structure, gold: Tensor, cost: Cost | None, temperature: float) -> Tensor:
    """:meth:`Structure.violation`, with gold's score taken over all its candidates."""
    cost = part_cost(cost, "this loss")
    if not is_candidate_set(gold):
        return structure.violation(gold, cost, temperature)
    # Both totals are measured from one labeling, so that neither grows with the length.
    anchor = structure.best_candidate(gold)
    if cost is not None:
        structure = structure.level().augment(gold, cost)
    losses = structure.violation(anchor, None, temperature)
    inside = capability(structure, "restrict", "a candidate set")(gold)
    if temperature == 0:
        return forbid(losses, inside.score(anchor) == -inf)
    slack = inside.violation(anchor, None, temperature)
    return not_negative(forbid(losses - slack.nan_to_num(0.0, 0.0), slack == inf))


def forbid(losses: Tensor, forbidden: Tensor) -> Tensor:
    return losses.masked_fill(forbidden & ~losses.isnan(), inf)


def representative(structure: Structure, gold: Tensor) -> tuple[Tensor, Tensor]:
    """Gold as one labeling, the best one if it is a set, and whether it is forbidden, ``[B]``."""
    with torch.no_grad():
        if not is_candidate_set(gold):
            return gold, ~structure.advantage(gold, gold).isfinite()
        anchor = structure.best_candidate(gold)
        inside = capability(structure, "restrict", "a candidate set")(gold)
        return anchor, inside.score(anchor) == -inf


def settle(losses: Tensor, structure: Structure, forbidden: Tensor) -> Tensor:
    """Apply the rules for forbidden gold and NaN to losses that looked at only a few labelings."""
    return carry_nan(losses.masked_fill(forbidden, inf), structure.max())


def exponential(exponents: Tensor) -> Tensor:
    """``exp(x) - 1``. On overflow it is ``+inf`` and has no gradient, rather than a NaN one."""
    overflows = exponents.detach().exp() == inf
    return exponents.masked_fill(overflows, 0).expm1().masked_fill(overflows, inf)
