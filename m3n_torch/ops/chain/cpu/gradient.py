"""The kernel for the gradient of a sweep.

A task is a group of examples with its own sums for the shared gradients: the matrix, transposed and
in panels, then start and end. The groups do not depend on the number of threads, so neither does
the result.
"""

from math import inf, isfinite, isnan
from typing import NamedTuple

from m3n_torch.ops.chain.cpu import rows
from m3n_torch.ops.chain.cpu.backward import (
    BLOCK,
    Work,
    add_block,
    find_work,
    hand_back_column,
    hand_back_product,
)
from m3n_torch.ops.chain.cpu.paths import Gradients, mark_nan
from m3n_torch.ops.chain.cpu.table import (
    Scratch,
    Table,
    find_table,
    find_workspace,
    load_boundaries,
    load_columns,
    load_peak,
    load_rows,
)
from m3n_torch.ops.chain.cpu.view import (
    NOWHERE,
    Chains,
    Sum,
    fill,
    gradient_of,
    is_kept,
    is_shared,
    kept_before,
    labels_fit,
    matrix_offset,
    row_offset,
    wide,
)
from m3n_torch.ops.cpu.functions import inline, subroutine
from m3n_torch.ops.cpu.kernel import Integers, Reals, kernel
from m3n_torch.ops.cpu.threads import FINISH, SETUP
from m3n_torch.ops.cpu.tiles import (
    full,
    largest,
    load,
    load_first,
    maximum,
    minimum,
    store,
    tiles,
    width,
)
from m3n_torch.ops.cpu.types import Pointer, present


class Upstream(NamedTuple):
    """The gradients of a sweep's results. Any may be absent."""

    value: Reals
    prefix: Reals
    messages: Reals
    entropies: Reals


class GradientJob(NamedTuple):
    chains: Chains
    scratch: Scratch
    gold: Integers
    value: Reals
    prefix: Reals
    smooth: int
    upstream: Upstream
    summed: Sum
    gradients: Gradients


@kernel(GradientJob)
def differentiate_sweep(jobs: Pointer, group: int, worker: int) -> bool:
    job = jobs[0]
    chains, scratch = job.chains, job.scratch
    table, size = find_table(chains, scratch, worker), (chains.labels + 2) * scratch.padded
    if group == FINISH:
        _add_groups(job, size)
        return True
    if group == SETUP if is_shared(chains) else group >= 0:
        load_boundaries(table, chains, scratch.padded)
        if is_shared(chains):
            _load_matrix(job, table, chains.transition)
    if group == SETUP:
        return True
    work = find_work(find_workspace(scratch, worker), scratch.padded)
    sums = scratch.memory + scratch.sums_start + group * size
    fill(sums, size, 0.0)
    for b in range(group, chains.batch, job.scratch.tasks):
        if not labels_fit(chains, job.gold, b):
            return False
        weight = gradient_of(job.summed, job.upstream.value, b)
        finite = isfinite(job.value[b])
        unit = (
            max(_largest_upstream(job, b), abs(weight) if isfinite(weight) else inf)
            if finite
            else 0.0
        )
        live = 0 < unit < inf
        for t in range(chains.length):
            if not (live and is_kept(chains, b, t)):
                fill(job.gradients.unary + row_offset(chains, b, t), chains.labels, 0.0)
        fill(job.gradients.transition + b * chains.example_stride, chains.example_stride, 0.0)
        if live:
            _differentiate(job, table, work, sums, b, weight, unit)
        elif unit == inf or (isnan(job.value[b]) and weight != 0):
            mark_nan(chains, b, job.gradients.unary)
    return True


@subroutine
def _load_matrix(job: GradientJob, table: Table, matrix: Pointer) -> None:
    count = job.chains.labels
    load_peak(table, matrix, count)
    load_columns(table, matrix, count, 0, count)
    if _by_products(job):
        load_rows(table, matrix, count)
        # The two exponential tables follow the two tables of scores in the same order.
        rows.exponentiate(table.exp_rows, table.rows, 2 * count * job.scratch.padded)


@inline
def _by_products(job: GradientJob) -> bool:
    return job.smooth != 0 and not present(job.upstream.entropies)


@subroutine
def _largest_upstream(job: GradientJob, b: int) -> float:
    """The largest size of a gradient at a kept position; ``inf`` if one is NaN."""
    chains, count, upstream = job.chains, job.chains.labels, job.upstream
    top = full(job.prefix, 0.0)
    for given in (upstream.prefix, upstream.messages, upstream.entropies):
        for t in range(chains.length if present(given) else 0):
            for first in range(0, count if is_kept(chains, b, t) else 0, width(given)):
                tile = load_first(given + row_offset(chains, b, t) + first, count - first, 0.0)
                top = maximum(top, minimum(maximum(tile, tile * -1.0), inf))
    return largest(top)


@inline
def _add_upstream(own: Pointer, given: Pointer, offset: int, count: int, unit: float) -> None:
    for first in range(0, count if present(given) else 0, width(own)):
        tile = load_first(given + offset + first, count - first, 0.0)
        store(own + first, load(own + first) + tile / unit)


@inline
def _differentiate(
    job: GradientJob, table: Table, work: Work, sums: Pointer, b: int, weight: float, unit: float
) -> None:
    chains, upstream, gradients = job.chains, job.upstream, job.gradients
    count, size, padded = chains.labels, width(sums), work.padded
    start_sums, end_sums = sums + count * padded, sums + (count + 1) * padded
    gold, has_gold = job.gold + b * chains.length, present(job.gold)
    t, steps, loaded = kept_before(chains, b, chains.length), 0, is_shared(chains)
    if t == NOWHERE:
        return
    for first in tiles(sums, count):
        store(work.handed + first, full(sums, 0.0))
    last = job.prefix + row_offset(chains, b, t)
    hand_back_column(
        work, last, table.end, end_sums, 1, count, job.smooth, weight / unit, 0.0, unit
    )
    if has_gold:
        end_sums[gold[t]] -= weight

    while True:
        offset, previous = row_offset(chains, b, t), kept_before(chains, b, t)
        for first in tiles(sums, count):
            store(work.own + first, load(work.handed + first))
            store(work.handed + first, full(sums, 0.0))
        _add_upstream(work.own, upstream.prefix, offset, count, unit)
        rows.write(gradients.unary + offset, work.own, count, unit)
        _add_upstream(work.own, upstream.messages, offset, count, unit)
        if has_gold:
            gradients.unary[offset + gold[t]] -= weight
        if previous == NOWHERE:
            break

        matrix, prefix = matrix_offset(chains, b, t), job.prefix + row_offset(chains, b, previous)
        if not loaded:
            _load_matrix(job, table, chains.transition + matrix)
        loaded = chains.step_stride == 0
        if _by_products(job):
            hand_back_product(work, prefix, table, sums, count, steps, unit)
            steps += 1
        else:
            for label in range(count):
                pull = (
                    upstream.entropies[offset + label] / unit
                    if present(upstream.entropies)
                    else 0.0
                )
                column, column_sums = table.columns + label * size, sums + label * size
                own = wide(work.own[label])
                hand_back_column(
                    work, prefix, column, column_sums, count, count, job.smooth, own, pull, unit
                )
        if has_gold:
            sums[
                gold[previous] // size * size * count + gold[t] * size + gold[previous] % size
            ] -= weight
        done = chains.step_stride != 0 or kept_before(chains, b, previous) == NOWHERE
        if steps == BLOCK or (done and steps):
            add_block(work, table, sums, count, steps, unit)
            steps = 0
        if done and not is_shared(chains):
            _move_matrix(gradients.transition + matrix, sums, count, padded)
        t = previous

    for label in range(count):
        start_sums[label] += work.own[label] * unit
    if has_gold:
        start_sums[gold[t]] -= weight


@subroutine
def _move_matrix(target: Pointer, sums: Pointer, count: int, padded: int) -> None:
    """Write the summed matrix out in its usual layout, and set the sums to 0."""
    size = width(sums)
    for first in tiles(sums, count):
        for lane in range(min(size, count - first)):
            for column in range(count):
                target[(first + lane) * count + column] = sums[first * count + column * size + lane]
    fill(sums, count * padded, 0.0)


@subroutine
def _add_groups(job: GradientJob, size: int) -> None:
    sums = job.scratch.memory + job.scratch.sums_start
    count, padded = job.chains.labels, job.scratch.padded
    for group in range(1, job.scratch.tasks):
        for first in range(0, size, width(sums)):
            store(sums + first, load(sums + first) + load(sums + group * size + first))
    if is_shared(job.chains):
        _move_matrix(job.gradients.transition, sums, count, padded)
    rows.write(job.gradients.start, sums + count * padded, count, 1.0)
    rows.write(job.gradients.end, sums + (count + 1) * padded, count, 1.0)
