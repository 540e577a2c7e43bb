"""One step in the max semiring: ``message[j] = max_i prefix[i] + transition[i, j]``.

With many labels, most rows can be skipped without changing a bit of the result. Row i adds at most
``prefix[i] + reach[i]`` to any column, where ``reach[i]`` is its largest score, so it cannot matter
once every column has that much. A step therefore takes the most promising rows first, looks at the
lowest column, and takes the few other rows that can still reach it.

Schemes such as BIO have *narrow* columns, with one or two allowed rows. They would hold the lowest
column down, so they are computed on their own and exempt from the bound.
"""

from math import inf

from m3n_torch.ops.chain.cpu.table import NARROW_COUNT, Table
from m3n_torch.ops.chain.cpu.view import Chains, fill
from m3n_torch.ops.cpu.functions import inline, subroutine
from m3n_torch.ops.cpu.tiles import (
    at_least,
    full,
    largest,
    load,
    maximum,
    minimum,
    smallest,
    store,
    tiles,
    width,
    zero_below,
)
from m3n_torch.ops.cpu.types import Pointer, as_integers, lowest_bit

MIN_LABELS_TO_PRUNE = 40


@inline
def prunes(chains: Chains) -> bool:
    return chains.labels >= MIN_LABELS_TO_PRUNE and chains.step_stride == 0


@subroutine
def prepare_pruning(table: Table, count: int, padded: int) -> None:
    size, labels, narrow = width(table.rows), as_integers(table.narrow_labels), 0
    fill(table.reach, padded, -inf)
    for first in tiles(table.rows, count):
        panel, allowed = table.rows + first * count, full(table.rows, float(count))
        for row in range(count):
            forbidden = zero_below(full(panel, 1.0), load(panel + row * size) * -1.0, inf)
            allowed = allowed - forbidden
        store(table.exempt + first, allowed)
        for column in range(first, first + size):
            is_narrow = table.exempt[column] <= 2
            table.exempt[column] = inf if is_narrow else -inf
            if is_narrow and column < count:
                entries = 0
                for slot in range(2):
                    labels[3 * narrow + slot], table.narrow_scores[2 * narrow + slot] = 0, -inf
                for row in range(count):
                    score = panel[row * size + column - first]
                    if score > -inf and entries < 2:
                        labels[3 * narrow + entries] = row
                        table.narrow_scores[2 * narrow + entries] = score
                        entries += 1
                labels[3 * narrow + 2] = column
                narrow += 1
        ceiling = load(table.exempt + first) * -1.0
        for row in range(count):
            reach = largest(minimum(load(panel + row * size), ceiling))
            table.reach[row] = max(table.reach[row], reach)
    table.facts[NARROW_COUNT] = narrow


@inline
def max_step(
    message: Pointer, prefix: Pointer, table: Table, chains: Chains, depth: float
) -> float:
    """Fill the padded ``message``.

    ``depth`` guesses how far below the best row's reach the lowest column will end up. It only
    affects the speed. The true depth is returned, as a guess for the next step.
    """
    count, size = chains.labels, width(message)
    if prunes(chains):
        return _pruned_step(message, prefix, table, count, depth)
    for first in tiles(table.rows, count):
        panel, best = table.rows + first * count, full(message, -inf)
        for row in range(count):
            best = maximum(best, load(panel + row * size) + prefix[row])
        store(message + first, best)
    return depth


@inline
def _pruned_step(
    message: Pointer, prefix: Pointer, table: Table, count: int, depth: float
) -> float:
    reaches = full(message, -inf)
    for first in tiles(table.rows, count):
        reaches = maximum(reaches, load(prefix + first) + load(table.reach + first))
        store(message + first, full(message, -inf))
    top = largest(reaches)
    labels, scores = as_integers(table.narrow_labels), table.narrow_scores
    for narrow in range(int(table.facts[NARROW_COUNT])):
        one = prefix[labels[3 * narrow]] + scores[2 * narrow]
        other = prefix[labels[3 * narrow + 1]] + scores[2 * narrow + 1]
        message[labels[3 * narrow + 2]] = one if one > other else other

    taken, bar, lowest = inf, top - depth, -inf
    while bar < taken:
        _take_rows(message, prefix, table, count, bar, taken)
        floor = full(message, inf)
        for first in tiles(table.rows, count):
            floor = minimum(floor, maximum(load(message + first), load(table.exempt + first)))
        lowest = smallest(floor)
        taken, bar = bar, lowest
    return top - lowest if -inf < lowest < top else 0.0


@inline
def _take_rows(
    message: Pointer, prefix: Pointer, table: Table, count: int, bar: float, taken: float
) -> None:
    """Combine the rows whose reach is at least ``bar``, but below what was already ``taken``."""
    size = width(message)
    for block in tiles(table.rows, count):
        reach = load(prefix + block) + load(table.reach + block)
        # The padding and forbidden rows have no reach, and must not pass a bar of -inf.
        chosen = at_least(reach, bar) & ~at_least(reach, taken) & ~at_least(reach * -1.0, inf)
        if not chosen:
            continue
        for first in tiles(table.rows, count):
            panel, best = table.rows + first * count + block * size, load(message + first)
            left = chosen
            while left:
                row = lowest_bit(left)
                left &= left - 1
                best = maximum(best, load(panel + row * size) + prefix[block + row])
            store(message + first, best)
