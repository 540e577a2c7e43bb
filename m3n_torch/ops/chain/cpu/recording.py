"""The kernel for a forward sweep that records its prefixes."""

from math import isfinite
from typing import NamedTuple

from m3n_torch.ops.chain.cpu.forward import Record, Target, forward, prepare
from m3n_torch.ops.chain.cpu.table import Scratch, find_table, find_workspace
from m3n_torch.ops.chain.cpu.view import (
    Chains,
    Sum,
    fill,
    is_kept,
    labels_fit,
    row_offset,
    write_sum,
)
from m3n_torch.ops.cpu.kernel import Reals, kernel
from m3n_torch.ops.cpu.threads import FINISH
from m3n_torch.ops.cpu.types import Pointer, present


class SweepJob(NamedTuple):
    chains: Chains
    scratch: Scratch
    target: Target
    record: Record
    value: Reals
    summed: Sum


@kernel(SweepJob)
def record_sweep(jobs: Pointer, b: int, worker: int) -> bool:
    chains, scratch, target, record, value, summed = jobs[0]
    if b == FINISH:
        write_sum(summed, value, chains.batch)
    table = find_table(chains, scratch, worker)
    if not prepare(table, chains, scratch, b, record):
        return True
    if not labels_fit(chains, target.gold, b):
        return False
    spare = find_workspace(scratch, worker)
    total = forward(chains, table, scratch.padded, spare, b, target, record)
    value[b] = 0.0 if present(target.gold) and total < 0 else total

    first = True
    for t in range(chains.length):
        offset, live = row_offset(chains, b, t), is_kept(chains, b, t) and isfinite(value[b])
        if not live:
            fill(record.prefix + offset, chains.labels, 0.0)
        if present(record.messages) and not live:
            fill(record.messages + offset, chains.labels, 0.0)
        if present(record.entropies) and (first or not live):
            fill(record.entropies + offset, chains.labels, 0.0)
        first = first and not live
    return True
