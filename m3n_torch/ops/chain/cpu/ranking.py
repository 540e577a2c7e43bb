"""The kernel for the k best labelings. :mod:`m3n_torch.ops.chain.ranking` explains the method.

Rather than a table of every swap, this keeps only the cheapest unused swap at each position.
"""

from math import inf
from typing import NamedTuple

from m3n_torch.core.labels import IGNORE
from m3n_torch.ops.chain.cpu import rows
from m3n_torch.ops.chain.cpu.decode import Choices, column_into, walk
from m3n_torch.ops.chain.cpu.forward import SPARE_ROWS, Target, forward, prepare
from m3n_torch.ops.chain.cpu.table import Scratch, Table, find_table, find_workspace
from m3n_torch.ops.chain.cpu.view import Chains, fill, is_kept
from m3n_torch.ops.cpu.functions import inline, subroutine
from m3n_torch.ops.cpu.kernel import Integers, Reals, kernel
from m3n_torch.ops.cpu.tiles import full, largest, load, maximum, minimum, one_lane, store, tiles
from m3n_torch.ops.cpu.types import Pointer


class RankingJob(NamedTuple):
    chains: Chains
    scratch: Scratch
    no_target: Target
    no_noise: Reals
    k: int
    labelings: Integers  # [k, B, T]
    regrets: Reals  # [B, k]: how far each lies below the best
    swaps: Reals  # [B, k, T + 1]: the regret of the cheapest swap at each position, and the least
    swaps_used: Integers  # [B, k, T]


@kernel(RankingJob)
def rank_labelings(jobs: Pointer, b: int, worker: int) -> bool:
    job = jobs[0]
    chains, scratch, k = job.chains, job.scratch, job.k
    table, spare = find_table(chains, scratch, worker), find_workspace(scratch, worker)
    if not prepare(table, chains, scratch, b, None):
        return True
    length, history = chains.length, spare + SPARE_ROWS * scratch.padded
    regrets, swaps = job.regrets + b * k, job.swaps + b * k * (length + 1)
    used = job.swaps_used + b * k * length
    for rank in range(k):
        regrets[rank] = inf
        fill(_row(job, b, rank), length, IGNORE)
    if not forward(chains, table, scratch.padded, spare, b, job.no_target, None) > -inf:
        return True

    regrets[0], free = 0, length
    for rank in range(k):
        # The walk keeps the labels that are already there, and fills in those further left.
        labeling = job.labelings + rank * chains.batch * length
        walk(
            chains,
            table,
            spare,
            b,
            history,
            scratch.padded,
            labeling,
            Choices(labeling, job.no_noise),
        )
        if rank == k - 1:
            break
        own = swaps + rank * (length + 1)
        fill(used + rank * length, length, 0)
        for t in range(length):
            swappable = t < free and is_kept(chains, b, t)
            own[t] = _swap(job, table, spare, b, rank, t, 0)[0] if swappable else inf
        own[length] = own[_first_least(own, length, 1)]

        parent = _first_least(swaps + length, rank + 1, length + 1)
        theirs = swaps + parent * (length + 1)
        if theirs[length] == inf:
            break
        free, tried = _first_least(theirs, length, 1), used + parent * length
        regrets[rank + 1], label = _swap(job, table, spare, b, parent, free, tried[free])
        for t in range(free, length):
            _row(job, b, rank + 1)[t] = label if t == free else _row(job, b, parent)[t]
        tried[free] += 1
        theirs[free] = _swap(job, table, spare, b, parent, free, tried[free])[0]
        theirs[length] = theirs[_first_least(theirs, length, 1)]
    return True


@inline
def _row(job: RankingJob, b: int, rank: int) -> Integers:
    return job.labelings + (rank * job.chains.batch + b) * job.chains.length


@subroutine
def _first_least(values: Pointer, count: int, stride: int) -> int:
    least = 0
    for index in range(1, count):
        if values[index * stride] < values[least * stride]:
            least = index
    return least


@inline
def _swap(
    job: RankingJob, table: Table, spare: Pointer, b: int, rank: int, t: int, skipped: int
) -> tuple[float, int]:
    """The regret and label of a labeling's cheapest swap at t, after the ``skipped`` cheaper."""
    chains, labels, count = job.chains, _row(job, b, rank), job.chains.labels
    following = t + 1
    while following < chains.length and not is_kept(chains, b, following):
        following += 1
    onward, stride = table.end, 1
    if following < chains.length:
        onward, stride = column_into(table, chains, b, following, labels[following]), count
    top = rows.add_up(spare, spare + (SPARE_ROWS + t) * job.scratch.padded, onward, stride, count)
    ceiling, label = top + job.regrets[b * job.k + rank], labels[t]
    for _ in range(skipped + 1):
        tops = full(spare, -inf)
        for first in tiles(spare, count):
            remaining = minimum(load(spare + first), one_lane(spare, label - first, -inf, inf))
            store(spare + first, remaining)
            tops = maximum(tops, remaining)
        top = largest(tops)
        label = rows.first_best(spare, count, top)
    return ceiling - top, label
