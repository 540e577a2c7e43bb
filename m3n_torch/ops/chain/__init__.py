"""The chain ops. Each is called as ``op(backend, *scores, ...)``.

The functions of the same names in :mod:`m3n_torch.ops.chain.plain` say what they compute, and are
the reference for the Numba and Triton kernels. Every backend keeps these rules:

- Masked positions are never read, and get label -100, result 0 and gradient 0.
- NaN or ``+inf`` in a live score makes the example's value NaN. Otherwise forbidden gold makes it
  ``+inf``, and without gold a chain with no labeling makes it ``-inf``.
- An example whose value is infinite has no gradient. One whose value is NaN has NaN unary
  gradients at its kept positions and no others, unless the value's own gradient is 0.
- Of equal choices, the smallest label wins, choosing from the last position backwards.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from m3n_torch.ops.chain import plain
from m3n_torch.ops.chain.scores import Gradients, Keep, Scores
from m3n_torch.ops.dispatch import define

__all__ = ["Scores", "best_path", "best_per_error_count", "path_score", "sweep", "walk_back"]

_SCORES = "str? backend, Tensor unary, Tensor transition, Tensor? start, Tensor? end, Tensor? mask"
_FOUR = "(Tensor, Tensor, Tensor, Tensor)"


def _gather(*flat: Any) -> tuple[Any, ...]:
    return Scores._make(flat[:5]), *flat[5:]


_define = functools.partial(define, __name__, gather=_gather)


def _zero_values(scores: Scores, *_: Any) -> Tensor:
    return scores.unary.new_zeros(scores.unary.shape[0])


def _zero_labels(scores: Scores, *stacked: int) -> Tensor:
    return scores.unary.new_zeros((*stacked, *scores.unary.shape[:2]), dtype=torch.int64)


def _zero_gradients(scores: Scores, *_: Any) -> Gradients:
    unary, transition, zeros = scores.unary, scores.transition, scores.unary.new_zeros
    return zeros(unary.shape), zeros(transition.shape), zeros(unary.shape[2]), zeros(unary.shape[2])


def _zero_sweep(
    scores: Scores, gold: Tensor | None, margin: float, smooth: bool, keep: Keep
) -> tuple[Tensor, Tensor, Tensor]:
    unary = scores.unary
    incoming = unary.new_zeros(0 if keep == "nothing" else unary.shape)
    return _zero_values(scores), unary.new_zeros(unary.shape), incoming


def _zero_error_counts(scores: Scores, wrong: Tensor) -> tuple[Tensor, Tensor]:
    batch, length, _ = scores.unary.shape
    return scores.unary.new_zeros(batch, length + 1), _zero_labels(scores, length + 1)


_path_gradient = _define(
    f"chain_path_gradient({_SCORES}, Tensor labels, Tensor? gold, Tensor value, "
    f"Tensor grad_value) -> {_FOUR}",
    _zero_gradients,
    plain=plain.path_gradient,
)
_sweep_gradient = _define(
    f"chain_sweep_gradient({_SCORES}, Tensor? gold, Tensor value, Tensor prefix, bool smooth, "
    f"str keep, Tensor? grad_value, Tensor? grad_prefix, Tensor? grad_incoming) -> {_FOUR}",
    _zero_gradients,
    plain=plain.sweep_gradient,
)


def _for_inputs(ctx: Any, gradients: Gradients) -> tuple[Tensor | None, ...]:
    unary, transition, start, end = gradients
    needed = ctx.needs_input_grad
    rest = (None,) * (len(needed) - 5)
    return None, unary, transition, start if needed[3] else None, end if needed[4] else None, *rest


def _save_best_path(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    value, labels = output
    ctx.backend = inputs[0]
    ctx.set_materialize_grads(False)
    # The caller may change the value in place, and the gradient needs to know if it was finite.
    ctx.save_for_backward(*inputs[1:6], labels, inputs[6], value.clone())


def _save_path_score(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.backend = inputs[0]
    ctx.save_for_backward(*inputs[1:], output.clone())


def _path_backward(ctx: Any, grad_value: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    if grad_value is None:
        return (None,) * len(ctx.needs_input_grad)
    return _for_inputs(ctx, _path_gradient(ctx.backend, *ctx.saved_tensors, grad_value))


def _save_sweep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    value, prefix, _ = output
    ctx.backend, ctx.smooth, ctx.keep = inputs[0], *inputs[8:]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[1:7], value.clone(), prefix)


def _sweep_backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
    grad_value, grad_prefix, grad_incoming = gradients
    given = grad_value, grad_prefix, None if ctx.keep == "nothing" else grad_incoming
    saved = *ctx.saved_tensors, ctx.smooth, ctx.keep
    return _for_inputs(ctx, _sweep_gradient(ctx.backend, *saved, *given))


best_path = _define(
    f"chain_best_path({_SCORES}, Tensor? gold, float margin) -> (Tensor, Tensor)",
    lambda scores, *_: (_zero_values(scores), _zero_labels(scores)),
    plain=plain.best_path,
    save=_save_best_path,
    backward=_path_backward,
)
path_score = _define(
    f"chain_path_score({_SCORES}, Tensor labels, Tensor? gold) -> Tensor",
    _zero_values,
    plain=plain.path_score,
    save=_save_path_score,
    backward=_path_backward,
)
sweep = _define(
    f"chain_sweep({_SCORES}, Tensor? gold, float margin, bool smooth, str keep) "
    "-> (Tensor, Tensor, Tensor)",
    _zero_sweep,
    plain=plain.sweep,
    save=_save_sweep,
    backward=_sweep_backward,
)

# These two return choices, which have no gradient: call them under ``torch.no_grad()``.
walk_back = _define(
    f"chain_walk_back({_SCORES}, Tensor prefix, Tensor? fixed, Tensor? noise) -> Tensor",
    lambda scores, _, fixed, noise: _zero_labels(scores, 1 if noise is None else noise.shape[0]),
    plain=plain.walk_back,
)
best_per_error_count = _define(
    f"chain_best_per_error_count({_SCORES}, Tensor wrong) -> (Tensor, Tensor)",
    _zero_error_counts,
    plain=plain.best_per_error_count,
)
