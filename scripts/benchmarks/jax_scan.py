"""The strongest baseline that we could write: Viterbi and the hinge as jitted JAX scans.

XLA's speed depends on how the step is spelled, so there are three spellings, and the benchmark
takes the fastest for each shape. Two of them are left out past 64 labels: at 256 they were six to
nine times slower. JAX uses every core, whatever torch's thread count.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

Array = Any
Parameters = tuple[Array, Array, Array, Array]


def spellings(labels: int) -> list[str]:
    return ["reduce", "unrolled", "pointers"] if labels <= 64 else ["reduce"]


def _viterbi(parameters: Parameters, mask: Array, spelling: str) -> Array:
    unary, transition, start, end = parameters
    unary, mask, columns = unary.swapaxes(0, 1), mask.T, transition.T

    def forward(prefix: Array, inputs: Array) -> tuple[Array, Array]:
        if spelling == "unrolled":
            rows = (prefix[:, row, None] + transition[row] for row in range(len(transition)))
            message, kept = functools.reduce(jnp.maximum, rows), prefix
        elif spelling == "pointers":
            options = prefix[:, :, None] + transition
            message, kept = options.max(1), options.argmax(1)
        else:
            message, kept = (prefix[:, None, :] + columns).max(2), prefix
        return jnp.where(inputs[1][:, None], message + inputs[0], prefix), kept

    def backward(label: Array, inputs: Array) -> tuple[Array, Array]:
        if spelling == "pointers":
            previous = jnp.take_along_axis(inputs[0], label[:, None], 1)[:, 0]
        else:
            previous = (inputs[0] + columns[label]).argmax(1)
        return jnp.where(inputs[1], previous, label), label

    prefix, history = jax.lax.scan(forward, unary[0] + start, (unary[1:], mask[1:]))
    last = (prefix + end).argmax(1)
    first, rest = jax.lax.scan(backward, last, (history, mask[1:]), reverse=True)
    return jnp.concatenate([first[None], rest]).T


def _score(parameters: Parameters, labels: Array, mask: Array) -> Array:
    unary, transition, start, end = parameters
    nodes = jnp.take_along_axis(unary, labels[:, :, None], 2)[:, :, 0]
    edges = transition[labels[:, :-1], labels[:, 1:]]
    last = jnp.take_along_axis(labels, mask.sum(1, keepdims=True) - 1, 1)[:, 0]
    inner = jnp.where(mask, nodes, 0).sum(1) + jnp.where(mask[:, 1:], edges, 0).sum(1)
    return start[labels[:, 0]] + inner + end[last]


def _hinge(parameters: Parameters, mask: Array, gold: Array, spelling: str) -> Array:
    unary, *others = jax.lax.stop_gradient(parameters)
    augmented = unary + (gold[:, :, None] != jnp.arange(unary.shape[2]))
    rival = _viterbi((augmented, *others), mask, spelling)
    errors = ((rival != gold) & mask).sum(1)
    return (errors + _score(parameters, rival, mask) - _score(parameters, gold, mask)).mean()


decode = jax.jit(_viterbi, static_argnums=2)
hinge_step = jax.jit(jax.value_and_grad(_hinge), static_argnums=3)
