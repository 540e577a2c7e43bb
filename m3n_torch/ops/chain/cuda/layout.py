"""How the scores are handed to the kernels, and how the work is cut into tiles and chunks."""

import functools
import math
from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from m3n_torch.ops.chain.scores import Scores

WARP_TILE = {torch.float32: 1024, torch.float64: 256}
"""The entries of a matrix that one warp holds. A float64 ``exp`` needs many registers too."""
MAX_WARPS = 8
"""With more, a thread could not have 255 registers, and some kernels would spill."""
POSITIONS_PER_WARP = 64

MIN_CHUNKED_LENGTH = 1024
MAX_CHUNKED_WARPS = 512
"""Chunks cost K times the work, which pays while the card has idle warp schedulers to do it."""


class Chains(NamedTuple):
    """:class:`Scores` for a kernel, which sees each tensor as a pointer.

    The unary scores keep their strides. Each matrix, and every other tensor that a kernel gets, is
    contiguous. Fields in capitals are fixed at compile time.
    """

    unary: tl.tensor
    unary_example_stride: tl.tensor
    unary_position_stride: tl.tensor
    unary_label_stride: tl.tensor
    transition: tl.tensor
    matrix_example_stride: tl.tensor
    matrix_position_stride: tl.tensor
    start: tl.tensor
    end: tl.tensor
    mask: tl.tensor
    length: tl.tensor
    PER_STEP: tl.constexpr  # whether each position has its own matrix
    K: tl.constexpr
    BLOCK: tl.constexpr  # K, rounded up to a power of two
    ROWS: tl.constexpr  # the rows in a tile of a matrix; BLOCK if all of it fits in registers
    SPAN: tl.constexpr  # the positions handled at once where their order does not matter
    WARPS: tl.constexpr


def lay_out(scores: Scores, warps: int | None = None) -> Chains:
    """The scores for programs of this many warps; by default one, if it can hold a matrix."""
    unary, transition, start, end, mask = scores
    _, length, num_labels = unary.shape
    strides = transition.stride()
    if strides[-2:] != (num_labels, 1):
        transition = transition.contiguous()
        strides = transition.stride()
    example_stride, position_stride, *_ = *strides[:-2], 0, 0
    return Chains._make(
        (
            *(unary, *unary.stride()),
            *(transition, example_stride, position_stride),
            *(dense(start), dense(end), dense(mask), length),
            *_constants(len(strides) == 4, num_labels, unary.dtype, warps),
        )
    )


def dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


@functools.cache
def _constants(
    per_step: bool, num_labels: int, dtype: torch.dtype, warps: int | None
) -> tuple[tl.constexpr, ...]:
    block = max(1 << (num_labels - 1).bit_length(), 2)
    warp_tile = WARP_TILE[dtype]
    # One warp needs no barriers. Past that, more warps leave each thread less to hold.
    warps = warps or (1 if block * block <= warp_tile else MAX_WARPS)
    rows = min(max(warps * warp_tile // block, 1), block)
    values = per_step, num_labels, block, rows, warps * POSITIONS_PER_WARP, warps
    return tuple(map(tl.constexpr, values))


def split_time(chains: Chains, runs: int) -> tuple[int, int]:
    """How many chunks to cut each of ``runs`` sequences into, and their length.

    Chunks run side by side and are then joined one by one, so both numbers are near ``sqrt(T)``.
    """
    length = chains.length
    if (
        length < MIN_CHUNKED_LENGTH
        or chains.ROWS.value < chains.BLOCK.value
        or runs * chains.K.value * chains.WARPS.value > MAX_CHUNKED_WARPS
    ):
        return 1, length
    size = math.isqrt(length)
    return ceil_div(length, size), size


def ceil_div(total: int, size: int) -> int:
    return -(-total // size)
