"""The forward recursion over one example, in either semiring."""

from math import inf, nan
from typing import NamedTuple

from m3n_torch.ops.chain.cpu import rows
from m3n_torch.ops.chain.cpu.log_step import log_step, log_sum, write_entropies
from m3n_torch.ops.chain.cpu.max_step import max_step, prepare_pruning, prunes
from m3n_torch.ops.chain.cpu.table import (
    END,
    MATRIX,
    START,
    Scratch,
    Table,
    load_boundaries,
    load_columns,
    load_peak,
    load_rows,
)
from m3n_torch.ops.chain.cpu.view import (
    NOWHERE,
    Chains,
    incoming_score,
    is_kept,
    is_shared,
    matrix_offset,
    row_offset,
    wide,
)
from m3n_torch.ops.cpu.functions import inline, subroutine
from m3n_torch.ops.cpu.kernel import Integers, Reals
from m3n_torch.ops.cpu.threads import SETUP
from m3n_torch.ops.cpu.tiles import (
    full,
    largest,
    load,
    load_first,
    maximum,
    one_lane,
    store,
    tiles,
)
from m3n_torch.ops.cpu.types import Pointer, present

SPARE_ROWS = 3
"""The padded rows that :func:`forward` works in. Its history follows them."""


class Target(NamedTuple):
    gold: Integers
    margin: float


class Record(NamedTuple):
    """What a sweep writes out, besides its value."""

    prefix: Reals
    messages: Reals
    entropies: Reals
    smooth: int


@subroutine
def load_matrix(
    table: Table, chains: Chains, matrix: Pointer, padded: int, record: Record | None
) -> None:
    count = chains.labels
    load_peak(table, matrix, count)
    load_rows(table, matrix, count)
    if chains.step_stride == 0:
        load_columns(table, matrix, count, 0, count)
    if record is not None:  # noqa: SIM102 (Numba drops the branch only if it tests None alone)
        if record.smooth:
            rows.exponentiate(table.exp_rows, table.rows, count * padded)
            return
    if prunes(chains):
        prepare_pruning(table, count, padded)


@inline
def prepare(
    table: Table, chains: Chains, scratch: Scratch, task: int, record: Record | None
) -> bool:
    """Fill the table if it is this task's turn, and tell whether the task is an example."""
    if task == SETUP if is_shared(chains) else task >= 0:
        load_boundaries(table, chains, scratch.padded)
        if chains.step_stride == 0:
            matrix = chains.transition + max(task, 0) * chains.example_stride
            load_matrix(table, chains, matrix, scratch.padded, record)
    return task >= 0


@inline
def absorb(
    prefix: Pointer,
    message: Pointer,
    unary: Pointer,
    count: int,
    gold: int,
    margin: float,
    shift: float,
) -> tuple[float, float]:
    """Set ``prefix = message + (unary - its peak) + cost - shift``. Returns both rows' peaks."""
    unary_peak, tops = rows.peak(unary, count), full(prefix, -inf)
    for first in tiles(prefix, count):
        own = load_first(unary + first, count - first, -inf) - unary_peak
        tile = load(message + first) + (own + one_lane(prefix, gold - first, 0.0, margin) - shift)
        store(prefix + first, tile)
        tops = maximum(tops, tile)
    return unary_peak, largest(tops)


@inline
def forward(
    chains: Chains,
    table: Table,
    padded: int,
    spare: Pointer,
    b: int,
    target: Target,
    record: Record | None,
) -> float:
    """Combine the labelings of example b. Returns NaN, ``-inf``, or their total.

    Without a ``record`` this is the max semiring, the prefix at each position stays in the history
    for a walk back, and the total only tells whether a labeling exists. With one, the history
    needs one row, and the total is measured from gold's score if there is gold.
    """
    count, message = chains.labels, spare
    prefix = history = spare + SPARE_ROWS * padded
    total, depth, gold, previous_gold, previous = 0.0, 0.0, 0, NOWHERE, NOWHERE
    has_gold = present(target.gold)
    shift, forbidden = 0.0, False
    for t in range(chains.length):
        if not is_kept(chains, b, t):
            continue
        offset, matrix = row_offset(chains, b, t), chains.transition + matrix_offset(chains, b, t)
        if has_gold:
            gold = target.gold[b * chains.length + t]
        if previous == NOWHERE:
            incoming, incoming_peak = table.start, table.facts[START]
        else:
            if chains.step_stride:
                load_matrix(table, chains, matrix, padded, record)
            incoming, incoming_peak = message, table.facts[MATRIX]
            depth = _step(
                message, prefix, table, chains, matrix, spare + padded, offset, depth, record
            )
        if record is None:
            prefix = history + t * padded
        margin = target.margin if has_gold else 0.0
        unary_peak, top = absorb(
            prefix, incoming, chains.unary + offset, count, gold, margin, shift
        )
        if unary_peak == inf or incoming_peak == inf:
            return nan
        total += top
        if record is None:
            # Viterbi takes the peak off one step late, so that the next step need not wait for it.
            shift = top if top > -inf else 0.0
        else:
            for first in tiles(prefix, count):
                store(prefix + first, load(prefix + first) - (top if top > -inf else 0.0))
            rows.write(record.prefix + offset, prefix, count, 1.0)
            if present(record.messages):
                rows.write(record.messages + offset, incoming, count, 1.0)
            own, edge = wide(unary_peak), wide(incoming_peak)
            if has_gold:
                own -= chains.unary[offset + gold]
                edge -= incoming_score(chains, b, t, previous_gold, gold)
            parts = own + edge
            forbidden |= parts == inf
            total += parts
        previous, previous_gold = t, gold
    if previous == NOWHERE:
        return 0.0
    if table.facts[END] == inf:
        return nan
    closing = rows.add_up(message, prefix, table.end, 1, count)
    if record is not None:
        if record.smooth:
            closing = log_sum(message, count, closing)
        parts = wide(table.facts[END])
        if has_gold and present(chains.end):
            parts -= chains.end[gold]
        if forbidden or parts == inf:
            return inf
        total += parts
    return total + closing


@inline
def _step(
    message: Pointer,
    prefix: Pointer,
    table: Table,
    chains: Chains,
    matrix: Pointer,
    spare: Pointer,
    offset: int,
    depth: float,
    record: Record | None,
) -> float:
    if record is not None:
        if present(record.entropies):
            write_entropies(record.entropies + offset, prefix, table, chains, matrix, spare)
        if record.smooth:
            log_step(message, prefix, table, chains, matrix, spare)
            return depth
    return max_step(message, prefix, table, chains, depth)
