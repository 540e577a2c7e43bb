"""Kernels for the score of given labelings, and for its gradient."""

from math import inf, isfinite, isnan, nan
from typing import NamedTuple

from m3n_torch.core.labels import IGNORE
from m3n_torch.ops.chain.cpu.view import (
    NOWHERE,
    Chains,
    Sum,
    fill,
    gradient_of,
    incoming_score,
    is_kept,
    is_shared,
    labels_fit,
    matrix_offset,
    row_offset,
    wide,
)
from m3n_torch.ops.cpu.functions import inline, subroutine
from m3n_torch.ops.cpu.kernel import Integers, Reals, kernel
from m3n_torch.ops.cpu.threads import FINISH, SETUP
from m3n_torch.ops.cpu.types import Pointer, present


@subroutine
def path_value(chains: Chains, b: int, labels: Integers, gold: Integers, margin: float) -> float:
    """``score(labels) + margin * errors - score(gold)``, from per-part differences in float64."""
    row = b * chains.length
    has_gold = present(gold)
    other = gold if has_gold else labels
    # The plain sums only serve to notice scores that are not finite.
    difference = own_sum = other_sum = 0.0
    previous = other_previous = NOWHERE
    for t in range(chains.length):
        if is_kept(chains, b, t):
            label, other_label = labels[row + t], other[row + t]
            unary = chains.unary + row_offset(chains, b, t)
            own, theirs = wide(unary[label]), wide(unary[other_label])
            own_edge = incoming_score(chains, b, t, previous, label)
            their_edge = incoming_score(chains, b, t, other_previous, other_label)
            difference += (own - theirs) + (own_edge - their_edge) + margin * (label != other_label)
            own_sum += own + own_edge
            other_sum += theirs + their_edge
            previous, other_previous = label, other_label
    if previous != NOWHERE and present(chains.end):
        own, theirs = wide(chains.end[previous]), wide(chains.end[other_previous])
        difference += own - theirs
        own_sum += own
        other_sum += theirs
    if not (own_sum < inf and other_sum < inf):
        return nan
    if not has_gold:
        return own_sum
    return inf if other_sum == -inf else difference


class ScoreJob(NamedTuple):
    chains: Chains
    labels: Integers
    gold: Integers
    value: Reals


@kernel(ScoreJob)
def score_paths(jobs: Pointer, b: int, worker: int) -> bool:
    chains, labels, gold, value = jobs[0]
    if b < 0:
        return True
    if not labels_fit(chains, gold, b):
        return False
    if labels_fit(chains, labels, b):
        value[b] = path_value(chains, b, labels, gold, 0.0)
        return True
    for t in range(chains.length):
        if is_kept(chains, b, t) and labels[b * chains.length + t] != IGNORE:
            return False
    # There is no labeling. Gold against itself is 0, unless it is forbidden or NaN.
    alone = path_value(chains, b, gold, gold, 0.0) if present(gold) else 0.0
    value[b] = -inf if alone == 0 else alone
    return True


class Gradients(NamedTuple):
    unary: Reals
    transition: Reals
    start: Reals
    end: Reals


class GradientJob(NamedTuple):
    chains: Chains
    labels: Integers
    gold: Integers
    value: Reals
    grad_value: Reals
    summed: Sum
    gradients: Gradients


@subroutine
def mark_nan(chains: Chains, b: int, grad_unary: Reals) -> None:
    for t in range(chains.length):
        if is_kept(chains, b, t):
            fill(grad_unary + row_offset(chains, b, t), chains.labels, nan)


@kernel(GradientJob)
def count_paths(jobs: Pointer, task: int, worker: int) -> bool:
    """The tasks clear the gradients. One thread then counts, so that sums have one order."""
    job = jobs[0]
    chains, gradients, count = job.chains, job.gradients, job.chains.labels
    if task == SETUP:
        fill(gradients.start, count, 0.0)
        fill(gradients.end, count, 0.0)
        fill(gradients.transition, count * count if is_shared(chains) else 0, 0.0)
    elif task == FINISH:
        for b in range(chains.batch):
            if not _count_path(job, b):
                return False
    else:
        fill(gradients.unary + row_offset(chains, task, 0), chains.length * count, 0.0)
        fill(gradients.transition + task * chains.example_stride, chains.example_stride, 0.0)
    return True


@inline
def _count_path(job: GradientJob, b: int) -> bool:
    chains, labels, gold, value, grad_value, summed, gradients = job
    weight = gradient_of(summed, grad_value, b)
    if isnan(value[b]) and weight != 0:
        mark_nan(chains, b, gradients.unary)
    if not isfinite(value[b]) or weight == 0:
        return True
    if not (labels_fit(chains, labels, b) and labels_fit(chains, gold, b)):
        return False
    count, has_gold = chains.labels, present(gold)
    previous = other_previous = NOWHERE
    for t in range(chains.length):
        if is_kept(chains, b, t):
            label = labels[b * chains.length + t]
            other = gold[b * chains.length + t] if has_gold else NOWHERE
            _transfer(gradients.unary + row_offset(chains, b, t), label, other, weight)
            if previous == NOWHERE:
                _transfer(gradients.start, label, other, weight)
            else:
                matrix = gradients.transition + matrix_offset(chains, b, t)
                _transfer(matrix, previous * count + label, other_previous * count + other, weight)
            previous, other_previous = label, other
    _transfer(gradients.end, previous, other_previous, weight)
    return True


@inline
def _transfer(gradient: Pointer, to: int, away: int, weight: float) -> None:
    """Add ``weight`` at one index and take it from another, unless that is negative."""
    if to != away:
        gradient[to] += weight
        if away >= 0:
            gradient[away] -= weight
