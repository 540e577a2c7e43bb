"""A loss and its sum over the batch as one autograd node.

On small inputs, a node of its own for the sum costs more than the kernels do.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from m3n_torch.ops import chain as ops
from m3n_torch.ops.chain.scores import Gradients, Scores, Summing
from m3n_torch.ops.dispatch import Backend, default_backend, direct_apply, is_eager, load_backend


def violation(
    backend: Backend | None, scores: Scores, gold: Tensor, margin: float, smooth: bool
) -> Tensor:
    """``[B]``: the maximum or logsumexp of ``score + margin * errors``, less gold's score."""
    if smooth:
        return ops.sweep(backend, *scores, gold, margin, True, "nothing")[0]
    return ops.best_path(backend, *scores, gold, margin)[0]


def summed_violation(
    backend: Backend | None, scores: Scores, gold: Tensor, margin: float, smooth: bool, mean: bool
) -> Tensor | None:
    """The sum or mean of :func:`violation`; None for empty, meta or traced scores."""
    unary = scores.unary
    if not (is_eager(*scores, gold) and unary.numel()):
        return None
    kernels = load_backend(ops.__name__, backend or default_backend(unary))
    return _apply(*scores, gold, (kernels, (margin, smooth, gold.shape[0] if mean else 1)))


class _Summed(torch.autograd.Function):
    """A backend may bring a ``summed_forward`` and ``summed_backward`` of its own."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        *tensors, (kernels, summing) = inputs
        if hasattr(kernels, "summed_forward"):
            total, trace = kernels.summed_forward(tensors, summing)
        else:
            trace = value, _ = _trace(kernels, tensors, summing)
            total = value.sum() if summing[2] == 1 else value.mean()
        ctx.save_for_backward(*tensors, *trace)
        ctx.options = kernels, summing
        return total

    @staticmethod
    def backward(ctx: Any, grad_total: Tensor) -> tuple[Tensor | None, ...]:
        saved, (kernels, summing) = ctx.saved_tensors, ctx.options
        tensors, trace = saved[:6], saved[6:]
        if torch.is_grad_enabled():
            # A second derivative is wanted, and autograd can see through the plain path.
            kernels, trace = ops.plain, _trace(ops.plain, tensors, summing)
        if hasattr(kernels, "summed_backward"):
            unary, transition, start, end = kernels.summed_backward(
                tensors, summing, grad_total, *trace
            )
        else:
            unary, transition, start, end = _backward(kernels, tensors, summing, grad_total, *trace)
        start, end = None if tensors[2] is None else start, None if tensors[3] is None else end
        return unary, transition, start, end, None, None, None


_apply = direct_apply(_Summed)


def _trace(kernels: Any, tensors: Sequence[Any], summing: Summing) -> tuple[Tensor, Tensor]:
    """The values, and the prefixes or the best labels."""
    (*scores, gold), (margin, smooth, _) = tensors, summing
    if smooth:
        return kernels.sweep(Scores(*scores), gold, margin, True, "nothing")[:2]
    return kernels.best_path(Scores(*scores), gold, margin)


def _backward(
    kernels: Any,
    tensors: Sequence[Any],
    summing: Summing,
    grad_total: Tensor,
    value: Tensor,
    rest: Tensor,
) -> Gradients:
    (*scores, gold), (_, smooth, divisor) = tensors, summing
    weight = grad_total.expand_as(value) / divisor
    if smooth:
        return kernels.sweep_gradient(
            Scores(*scores), gold, value, rest, True, "nothing", weight, None, None
        )
    return kernels.path_gradient(Scores(*scores), rest, gold, value, weight)
