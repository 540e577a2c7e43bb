"""The kernel for Viterbi with the number of wrong labels as part of the state."""

from math import inf
from typing import NamedTuple

from m3n_torch.core.labels import IGNORE
from m3n_torch.ops.chain.cpu import rows
from m3n_torch.ops.chain.cpu.decode import column_into
from m3n_torch.ops.chain.cpu.forward import load_matrix, prepare
from m3n_torch.ops.chain.cpu.max_step import max_step
from m3n_torch.ops.chain.cpu.table import Scratch, Table, find_table, find_workspace
from m3n_torch.ops.chain.cpu.view import Chains, fill, is_kept, matrix_offset, row_offset
from m3n_torch.ops.cpu.functions import inline
from m3n_torch.ops.cpu.kernel import Flags, Integers, Reals, kernel
from m3n_torch.ops.cpu.tiles import full, largest, load, maximum, store, tiles
from m3n_torch.ops.cpu.types import Pointer, as_integers


def workspace_rows(length: int) -> int:
    """Three to work in, a triangle of prefixes, and room for an integer per count."""
    return 3 + (length + 1) * (length + 2) // 2 + length + 1


class CountJob(NamedTuple):
    chains: Chains
    scratch: Scratch
    wrong: Flags
    below_best: Reals
    labels: Integers


@kernel(CountJob)
def count_errors(jobs: Pointer, b: int, worker: int) -> bool:
    job = jobs[0]
    chains, scratch = job.chains, job.scratch
    table = find_table(chains, scratch, worker)
    if prepare(table, chains, scratch, b, None):
        spare = find_workspace(scratch, worker)
        _walk(job, table, spare, b, _extend(job, table, spare, b))
    return True


@inline
def _prefixes(spare: Pointer, steps: int, padded: int) -> Pointer:
    """After this many steps: one row for each count from 0 to ``steps``."""
    return spare + (3 + steps * (steps + 1) // 2) * padded


@inline
def _extend(job: CountJob, table: Table, spare: Pointer, b: int) -> int:
    """Fill the prefixes, and return the number of kept positions."""
    chains, count, padded = job.chains, job.chains.labels, job.scratch.padded
    message, if_right, if_wrong = spare, spare + padded, spare + 2 * padded
    steps, depth, shift = 0, 0.0, 0.0
    for t in range(chains.length):
        if not is_kept(chains, b, t):
            continue
        offset = row_offset(chains, b, t)
        rows.read(if_right, chains.unary + offset, count, rows.peak(chains.unary + offset, count))
        fill(if_wrong, padded, -inf)
        for label in range(count):
            if_right[label] -= shift
            if job.wrong[offset + label]:
                if_right[label], if_wrong[label] = -inf, if_right[label]
        if steps and chains.step_stride:
            load_matrix(
                table, chains, chains.transition + matrix_offset(chains, b, t), padded, None
            )

        before, after = _prefixes(spare, steps, padded), _prefixes(spare, steps + 1, padded)
        fill(after, padded, -inf)
        tops = full(spare, -inf)
        for errors in range(steps + 1):
            if steps:
                depth = max_step(message, before + errors * padded, table, chains, depth)
            same, more = after + errors * padded, after + (errors + 1) * padded
            for first in tiles(spare, count):
                incoming = load((message if steps else table.start) + first)
                right, wrong = incoming + load(if_right + first), incoming + load(if_wrong + first)
                store(same + first, maximum(load(same + first), right))
                store(more + first, wrong)
                tops = maximum(tops, maximum(right, wrong))
        # The running maximum comes off one step late, which saves a pass over the prefixes.
        shift = largest(tops) if largest(tops) > -inf else 0.0
        steps += 1
    return steps


@inline
def _walk(job: CountJob, table: Table, spare: Pointer, b: int, steps: int) -> None:
    """Walk back from every count at once, which lets the walks overlap in the processor."""
    chains, count, padded = job.chains, job.chains.labels, job.scratch.padded
    length, stack = chains.length, chains.batch * chains.length
    below_best, labels = job.below_best + b * (length + 1), job.labels + b * length
    errors_left = as_integers(_prefixes(spare, length + 1, padded))
    fill(below_best, length + 1, -inf)
    for errors in range(steps + 1):
        last = _prefixes(spare, steps, padded) + errors * padded
        below_best[errors] = rows.add_up(spare, last, table.end, 1, count) if steps else 0.0
        errors_left[errors] = errors
    best = rows.long_peak(below_best, length + 1)
    for errors in range(length + 1):
        below_best[errors] -= best
        fill(labels + errors * stack, length, IGNORE)

    following, counts = length, steps + 1
    for t in range(length - 1, -1, -1):
        if not is_kept(chains, b, t):
            continue
        prefixes, wrong = _prefixes(spare, steps, padded), job.wrong + row_offset(chains, b, t)
        for errors in range(counts):
            if below_best[errors] > -inf:
                row, onward, stride = labels + errors * stack, table.end, 1
                if following < length:
                    onward, stride = column_into(table, chains, b, following, row[following]), count
                left = max(0, min(errors_left[errors], steps))
                top = rows.add_up(spare, prefixes + left * padded, onward, stride, count)
                row[t] = rows.first_best(spare, count, top)
                errors_left[errors] = left - (wrong[row[t]] != 0)
        following, steps = t, steps - 1
