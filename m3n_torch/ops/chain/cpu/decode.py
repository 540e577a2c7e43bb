"""Kernels that choose labels from right to left: Viterbi, and the walk over a given sweep."""

from math import inf, isnan
from typing import NamedTuple

from m3n_torch.core.labels import IGNORE
from m3n_torch.ops.chain.cpu import rows
from m3n_torch.ops.chain.cpu.forward import SPARE_ROWS, Target, forward, prepare
from m3n_torch.ops.chain.cpu.paths import path_value
from m3n_torch.ops.chain.cpu.table import (
    Scratch,
    Table,
    find_column,
    find_table,
    find_workspace,
    load_peak,
)
from m3n_torch.ops.chain.cpu.view import (
    Chains,
    Sum,
    is_kept,
    labels_fit,
    matrix_offset,
    row_offset,
    write_sum,
)
from m3n_torch.ops.cpu.functions import inline
from m3n_torch.ops.cpu.kernel import Integers, Reals, kernel
from m3n_torch.ops.cpu.threads import FINISH
from m3n_torch.ops.cpu.tiles import exp, load, store, tiles
from m3n_torch.ops.cpu.types import Pointer, present


class Choices(NamedTuple):
    """What may override the best label, for one walk."""

    fixed: Integers
    noise: Reals


@inline
def walk(
    chains: Chains,
    table: Table,
    options: Pointer,
    b: int,
    prefixes: Pointer,
    stride: int,
    labels: Integers,
    choices: Choices | None,
) -> None:
    """Write example b's row of ``labels``, from its ``prefixes``, which lie ``stride`` apart."""
    count, row = chains.labels, b * chains.length
    onward, onward_stride = table.end, 1
    for t in range(chains.length - 1, -1, -1):
        if not is_kept(chains, b, t):
            labels[row + t] = IGNORE
            continue
        top = rows.add_up(options, prefixes + t * stride, onward, onward_stride, count)
        label = rows.first_best(options, count, top)
        if choices is not None:
            if present(choices.fixed) and choices.fixed[row + t] >= 0:
                label = min(choices.fixed[row + t], count - 1)
            elif present(choices.noise):
                label = _draw(options, count, top, choices.noise[row + t])
        labels[row + t] = label
        if t > 0:
            onward, onward_stride = column_into(table, chains, b, t, label), count


@inline
def column_into(table: Table, chains: Chains, b: int, t: int, label: int) -> Pointer:
    matrix = chains.transition + matrix_offset(chains, b, t)
    if chains.step_stride:
        load_peak(table, matrix, chains.labels)
    return find_column(table, chains, matrix, label)


@inline
def _draw(options: Pointer, count: int, top: float, uniform: float) -> int:
    left = uniform * rows.exp_sum(options, count, top)
    for first in tiles(options, count):
        store(options + first, exp(load(options + first) - top))
    # Rounding must never lead to a label of weight 0: take the last possible one not passed.
    chosen = 0
    for label in range(count):
        chosen = label if (left >= 0) & (options[label] > 0) else chosen
        left -= options[label]
    return chosen


class ViterbiJob(NamedTuple):
    chains: Chains
    scratch: Scratch
    target: Target
    value: Reals
    labels: Integers
    summed: Sum


@kernel(ViterbiJob)
def viterbi(jobs: Pointer, b: int, worker: int) -> bool:
    chains, scratch, target, value, labels, summed = jobs[0]
    if b == FINISH:
        write_sum(summed, value, chains.batch)
    table, padded = find_table(chains, scratch, worker), scratch.padded
    if not prepare(table, chains, scratch, b, None):
        return True
    if not labels_fit(chains, target.gold, b):
        return False
    spare = find_workspace(scratch, worker)
    total, has_gold = forward(chains, table, padded, spare, b, target, None), present(target.gold)
    if total > -inf:
        walk(chains, table, spare, b, spare + SPARE_ROWS * padded, padded, labels, None)
        total = path_value(chains, b, labels, target.gold, target.margin)
        value[b] = max(total, 0.0) if has_gold else total
    else:
        value[b] = inf if has_gold and not isnan(total) else total
    if not -inf < total < inf:
        for t in range(chains.length):
            labels[b * chains.length + t] = IGNORE
    return True


class WalkJob(NamedTuple):
    chains: Chains
    scratch: Scratch
    prefix: Reals
    fixed: Integers
    noise: Reals
    walks: int
    labels: Integers


@kernel(WalkJob)
def walk_many(jobs: Pointer, b: int, worker: int) -> bool:
    chains, scratch, prefix, fixed, noise, walks, labels = jobs[0]
    table = find_table(chains, scratch, worker)
    if prepare(table, chains, scratch, b, None):
        options = find_workspace(scratch, worker)
        prefixes = prefix + row_offset(chains, b, 0)
        for index in range(walks):
            offset = index * chains.batch * chains.length
            choices = Choices(fixed, noise + offset)
            walk(chains, table, options, b, prefixes, chains.labels, labels + offset, choices)
    return True
