"""How kernels see a batch of chains, and how they find their way in it."""

from typing import NamedTuple

from m3n_torch.ops.cpu.functions import inline
from m3n_torch.ops.cpu.kernel import Flags, Integers, Reals
from m3n_torch.ops.cpu.types import Pointer, present

NOWHERE = -1


class Chains(NamedTuple):
    unary: Reals
    transition: Reals
    start: Reals
    end: Reals
    mask: Flags
    batch: int
    length: int
    labels: int
    example_stride: int  # between the matrices of two examples; 0 if they share one
    step_stride: int  # between the matrices of two positions; 0 if they share one


class Sum(NamedTuple):
    """The values of the batch summed and divided, or the gradient of that. It may be absent."""

    total: Reals
    divisor: int


@inline
def write_sum(summed: Sum, values: Reals, batch: int) -> None:
    if present(summed.total):
        total = 0.0
        for b in range(batch):
            total += values[b]
        summed.total[0] = total / summed.divisor


@inline
def gradient_of(summed: Sum, grad_values: Reals, b: int) -> float:
    """The gradient of example b's value."""
    if present(summed.total):
        return summed.total[0] / summed.divisor
    return grad_values[b] if present(grad_values) else 0.0


@inline
def is_shared(chains: Chains) -> bool:
    return chains.example_stride == 0 and chains.step_stride == 0


@inline
def is_kept(chains: Chains, b: int, t: int) -> bool:
    return not present(chains.mask) or chains.mask[b * chains.length + t] != 0


@inline
def kept_before(chains: Chains, b: int, t: int) -> int:
    """The nearest kept position before t, or ``NOWHERE``."""
    t -= 1
    while t != NOWHERE and not is_kept(chains, b, t):
        t -= 1
    return t


@inline
def row_offset(chains: Chains, b: int, t: int) -> int:
    """Where position t of example b starts in a ``[B, T, K]`` tensor."""
    return (b * chains.length + t) * chains.labels


@inline
def matrix_offset(chains: Chains, b: int, t: int) -> int:
    """Where the matrix that leads into position t starts."""
    return b * chains.example_stride + (t - 1) * chains.step_stride


@inline
def incoming_score(chains: Chains, b: int, t: int, previous: int, label: int) -> float:
    """The transition from label ``previous``, or the start score if that is ``NOWHERE``."""
    if previous != NOWHERE:
        return chains.transition[matrix_offset(chains, b, t) + previous * chains.labels + label]
    return chains.start[label] if present(chains.start) else 0.0


@inline
def labels_fit(chains: Chains, labels: Integers, b: int) -> bool:
    """Whether the example's kept labels all lie in ``[0, K)``. True if none were given."""
    misfits = 0
    if present(labels):
        for t in range(chains.length):
            label = labels[b * chains.length + t]
            misfits += is_kept(chains, b, t) & ((label < 0) | (label >= chains.labels))
    return misfits == 0


@inline
def wide(number: float) -> float:
    """As float64. In Numba, ``float`` leaves a float32 as it is."""
    return 0.0 + number


@inline
def fill(values: Pointer, count: int, value: float) -> None:
    for index in range(count):
        values[index] = value
