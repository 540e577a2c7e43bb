"""One step in the log semiring: ``message[j] = log sum_i exp(prefix[i] + transition[i, j])``.

That is a vector-matrix product of exponentials. A column whose product is too small to trust is
*weak*, and is computed again from the scores, so no range of scores loses accuracy.
"""

import math
from math import inf

from m3n_torch.ops.chain.cpu import rows
from m3n_torch.ops.chain.cpu.table import Table, find_column
from m3n_torch.ops.chain.cpu.view import Chains
from m3n_torch.ops.cpu.functions import inline, subroutine
from m3n_torch.ops.cpu.tiles import (
    at_least,
    exp,
    full,
    load,
    log,
    maximum,
    multiply_add,
    smallest_trusted,
    store,
    tiles,
    total,
    width,
)
from m3n_torch.ops.cpu.types import Pointer, Tile, lowest_bit

BELOW_ANY_EXP = -1000.0
"""Stands in for ``-inf`` where it would be multiplied by a weight of 0."""


@inline
def weak_lanes(products: Tile, first: int, size: int, count: int) -> int:
    lanes = min(count - first, size)
    return ~at_least(products, smallest_trusted(products)) & (
        -1 if lanes == 64 else (1 << lanes) - 1
    )


@inline
def log_step(
    message: Pointer, prefix: Pointer, table: Table, chains: Chains, matrix: Pointer, spare: Pointer
) -> None:
    """Fill ``message``; its spare lanes are left finite. ``spare`` has two padded rows."""
    count, size = chains.labels, width(message)
    weights, options = spare, spare + -(-count // size) * size
    for first in tiles(message, count):
        store(weights + first, exp(load(prefix + first)))
    for first in tiles(message, count):
        products = rows.weighted_sum(table.exp_rows + first * count, weights, 1, count)
        store(message + first, log(products))
        weak = weak_lanes(products, first, size, count)
        while weak:
            label = first + lowest_bit(weak)
            weak &= weak - 1
            column = find_column(table, chains, matrix, label)
            message[label] = log_sum(
                options, count, rows.add_up(options, prefix, column, count, count)
            )


@inline
def log_sum(options: Pointer, count: int, top: float) -> float:
    return top + math.log(rows.exp_sum(options, count, top)) if top > -inf else top


@inline
def spread(options: Pointer, count: int, top: float) -> tuple[float, float]:
    """``sum(exp(options - top))``, and the mean of ``options - top`` under the softmax."""
    weights = moments = full(options, 0.0)
    for first in tiles(options, count):
        below = maximum(load(options + first) - top, BELOW_ANY_EXP)
        weight = exp(below)
        weights, moments = weights + weight, multiply_add(weight, below, moments)
    return total(weights), total(moments) / total(weights)


@subroutine
def write_entropies(
    target: Pointer,
    prefix: Pointer,
    table: Table,
    chains: Chains,
    matrix: Pointer,
    options: Pointer,
) -> None:
    """For each label, the entropy of the label before it."""
    count = chains.labels
    for label in range(count):
        top = rows.add_up(options, prefix, find_column(table, chains, matrix, label), count, count)
        target[label] = 0
        if top > -inf:
            weight, mean = spread(options, count, top)
            target[label] = math.log(weight) - mean
