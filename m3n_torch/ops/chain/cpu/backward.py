"""One step of a sweep's gradient: each label hands its gradient to the labels before it.

Everything here is in units of the example's largest incoming gradient, so that dividing by a small
product cannot overflow.
"""

from math import inf
from typing import NamedTuple

from m3n_torch.ops.chain.cpu import rows
from m3n_torch.ops.chain.cpu.log_step import BELOW_ANY_EXP, spread, weak_lanes
from m3n_torch.ops.chain.cpu.table import Table
from m3n_torch.ops.chain.cpu.view import wide
from m3n_torch.ops.cpu.functions import inline, subroutine
from m3n_torch.ops.cpu.tiles import (
    exp,
    full,
    load,
    load_first,
    maximum,
    multiply_add,
    smallest_trusted,
    store,
    tiles,
    width,
    zero_below,
)
from m3n_torch.ops.cpu.types import Pointer, lowest_bit

BLOCK = 64
"""How many steps are collected before their transition gradients are added, as one product."""
WORK_ROWS = 4 + 2 * BLOCK


class Work(NamedTuple):
    """Padded rows."""

    own: Pointer  # the gradient at the current position
    handed: Pointer  # what the previous position receives
    weights: Pointer
    options: Pointer
    block_weights: Pointer  # BLOCK rows, in panels
    block_ratios: Pointer  # BLOCK rows
    padded: int


@inline
def find_work(first: Pointer, padded: int) -> Work:
    blocks = first + 4 * padded
    return Work(
        first,
        first + padded,
        first + 2 * padded,
        first + 3 * padded,
        blocks,
        blocks + BLOCK * padded,
        padded,
    )


@subroutine
def hand_back_column(
    work: Work,
    prefix: Pointer,
    onward: Pointer,
    sums: Pointer,
    stride: int,
    count: int,
    smooth: int,
    gradient: float,
    entropy_gradient: float,
    unit: float,
) -> None:
    """Share one label's gradient among the options ``prefix + onward``, straight from the scores.

    The shares go to ``work.handed`` and to ``sums``, which is laid out like ``onward``.
    """
    if gradient == 0 and entropy_gradient == 0:
        return
    options, size = work.options, width(prefix)
    top = rows.add_up(options, prefix, onward, stride, count)
    if top == -inf:
        return
    if not smooth:
        best = rows.first_best(options, count, top)
        work.handed[best] += gradient
        sums[best // size * size * stride + best % size] += gradient * unit
        return
    weight, mean = spread(options, count, top)
    # An option's pull on the entropy is -share * (its score less the mean score).
    flat, slope = (gradient + entropy_gradient * mean) / weight, -entropy_gradient / weight
    for first in tiles(work.own, count):
        below = maximum(load(options + first) - top, BELOW_ANY_EXP)
        flow = exp(below) * multiply_add(below, slope, full(options, flat))
        store(work.handed + first, load(work.handed + first) + flow)
        store(sums + first * stride, multiply_add(flow, unit, load(sums + first * stride)))


@inline
def hand_back_product(
    work: Work, prefix: Pointer, table: Table, sums: Pointer, count: int, slot: int, unit: float
) -> None:
    """The smooth step as two vector-matrix products, with the weak columns on their own.

    The forward products are computed again rather than stored, so that the shares of each label
    sum to 1 and no error builds up along the chain.
    """
    size, ratios = width(prefix), work.block_ratios + slot * work.padded
    for first in tiles(work.own, count):
        weights = exp(load_first(prefix + first, count - first, -inf))
        store(work.weights + first, weights)
        store(work.block_weights + first * BLOCK + slot * size, weights)
    for first in tiles(work.own, count):
        products = rows.weighted_sum(table.exp_rows + first * count, work.weights, 1, count)
        quotients = load(work.own + first) / products
        store(ratios + first, zero_below(quotients, products, smallest_trusted(products)))
        weak = weak_lanes(products, first, size, count)
        while weak:
            label = first + lowest_bit(weak)
            weak &= weak - 1
            column, column_sums = table.columns + label * size, sums + label * size
            hand_back_column(
                work, prefix, column, column_sums, count, count, 1, wide(work.own[label]), 0.0, unit
            )
    for first in tiles(work.own, count):
        pulls = rows.weighted_sum(table.exp_columns + first * count, ratios, 1, count)
        handed = multiply_add(pulls, load(work.weights + first), load(work.handed + first))
        store(work.handed + first, handed)


@subroutine
def add_block(work: Work, table: Table, sums: Pointer, count: int, steps: int, unit: float) -> None:
    """Add the transition gradients of the collected steps to ``sums``, transposed and in panels."""
    size = width(sums)
    for first in tiles(work.own, count):
        weights = work.block_weights + first * BLOCK
        for label in range(count):
            at = first * count + label * size
            outer = rows.weighted_sum(weights, work.block_ratios + label, work.padded, steps)
            store(
                sums + at, multiply_add(outer * load(table.exp_columns + at), unit, load(sums + at))
            )
