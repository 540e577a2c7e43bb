"""Operations on rows of K numbers.

A *padded* row has whole tiles, and ``-inf`` in the spare lanes if it holds scores. Matrices are
stored in *panels*: the first tile of every row, then the second of every row, and so on, so that a
pass that keeps one tile of results in registers reads memory in order.
"""

from math import inf

from m3n_torch.ops.cpu.functions import inline
from m3n_torch.ops.cpu.tiles import (
    at_least,
    exp,
    full,
    largest,
    load,
    load_first,
    maximum,
    minimum,
    multiply_add,
    store,
    store_first,
    tiles,
    total,
    width,
)
from m3n_torch.ops.cpu.types import Pointer, Tile, lowest_bit


@inline
def peak(scores: Pointer, count: int) -> float:
    """What to subtract from a row: its largest, or 0 if all is ``-inf``; ``inf`` if any is NaN."""
    top = full(scores, -inf)
    for first in tiles(scores, count):
        top = maximum(top, minimum(load_first(scores + first, count - first, -inf), inf))
    return _unless_forbidden(top)


@inline
def long_peak(scores: Pointer, count: int) -> float:
    """:func:`peak` for any number of scores."""
    size, top = width(scores), full(scores, -inf)
    whole = count - count % size
    for first in range(0, whole, size):
        top = maximum(top, minimum(load(scores + first), inf))
    rest = load_first(scores + whole, count - whole, -inf)
    return _unless_forbidden(maximum(top, minimum(rest, inf)))


@inline
def _unless_forbidden(tops: Tile) -> float:
    top = largest(tops)
    return top if top > -inf else 0.0


@inline
def read(padded: Pointer, source: Pointer, count: int, shift: float) -> None:
    """Pad the scores at ``source``, less ``shift``."""
    for first in tiles(padded, count):
        store(padded + first, load_first(source + first, count - first, -inf) - shift)


@inline
def write(target: Pointer, padded: Pointer, count: int, factor: float) -> None:
    for first in tiles(padded, count):
        store_first(target + first, count - first, load(padded + first) * factor)


@inline
def exponentiate(target: Pointer, padded: Pointer, count: int) -> None:
    """``count`` may cover several rows."""
    for first in range(0, count, width(padded)):
        store(target + first, exp(load(padded + first)))


@inline
def add_up(options: Pointer, prefix: Pointer, onward: Pointer, stride: int, count: int) -> float:
    """Set ``options = prefix + onward`` and return the largest.

    ``prefix`` need not be padded. The tile of ``onward`` that starts at label i lies ``i * stride``
    further on: the stride is 1 in a padded row, and K in panels.
    """
    top = full(options, -inf)
    for first in tiles(options, count):
        tile = load_first(prefix + first, count - first, -inf) + load(onward + first * stride)
        store(options + first, tile)
        top = maximum(top, tile)
    return largest(top)


@inline
def first_best(options: Pointer, count: int, top: float) -> int:
    """The smallest label whose option is ``top``. Always in range, even among NaNs."""
    for first in tiles(options, count):
        best = at_least(load(options + first), top)
        if best:
            return min(first + lowest_bit(best), count - 1)
    return 0


@inline
def exp_sum(options: Pointer, count: int, top: float) -> float:
    """``sum(exp(options - top))``."""
    weights = full(options, 0.0)
    for first in tiles(options, count):
        weights = weights + exp(load(options + first) - top)
    return total(weights)


@inline
def weighted_sum(panel: Pointer, weights: Pointer, stride: int, count: int) -> Tile:
    """The weighted sum of ``count`` consecutive tiles. The weights lie ``stride`` apart."""
    size, done = width(panel), 0
    result = full(panel, 0.0)
    if size <= 32:
        # Each multiply-add waits for the one before, so small tiles keep two sums going.
        other = result
        while done + 2 <= count:
            result = multiply_add(load(panel + done * size), weights[done * stride], result)
            other = multiply_add(
                load(panel + (done + 1) * size), weights[(done + 1) * stride], other
            )
            done += 2
        result = result + other
    for row in range(done, count):
        result = multiply_add(load(panel + row * size), weights[row * stride], result)
    return result
