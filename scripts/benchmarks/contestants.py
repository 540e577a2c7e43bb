"""Each library's way to take a training step and to decode, checked against ours."""

import functools
import importlib
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import m3n_torch as m3n
from scripts.benchmarks.inputs import Inputs
from scripts.benchmarks.measure import Call, median_seconds

OURS = "m3n_torch"
MAX_CUBIC_ENTRIES = 10**8
"""torch-struct holds about B*T*K^3 numbers, so it is left out past this."""


class Entry(NamedTuple):
    library: str
    task: str  # "hinge", "log" or "argmax"
    call: Call
    answer: Callable[[], Any]  # the loss and its unary gradient, or the labels
    memory: int | None = None  # for libraries that do not allocate through torch


def _step(inputs: Inputs, library: str, task: str, loss: Callable[[], Tensor]) -> Entry:
    def call() -> Any:
        return inputs.backward(loss())

    return Entry(library, task, call, call)


def ours(inputs: Inputs) -> Iterator[Entry]:
    yield _step(inputs, OURS, "hinge", lambda: m3n.hinge_loss(inputs.chain(), inputs.gold))
    yield _step(inputs, OURS, "log", lambda: m3n.log_loss(inputs.chain(), inputs.gold))
    yield Entry(OURS, "argmax", lambda: inputs.chain().argmax(), lambda: inputs.chain().argmax())


def _finite(inputs: Inputs) -> Inputs:
    """With the large negative number that these peers need in place of ``-inf``."""
    leaves = (leaf.detach().clamp(min=-1e4).requires_grad_() for leaf in inputs.leaves())
    return Inputs(*leaves, inputs.mask, inputs.gold)  # type: ignore[call-arg]


def pytorch_crf(inputs: Inputs, torchcrf: Any) -> Iterator[Entry]:
    inputs = _finite(inputs)
    crf = torchcrf.CRF(inputs.unary.shape[2], batch_first=True)
    names = "transitions", "start_transitions", "end_transitions"
    for name, field in zip(names, ("transition", "start", "end"), strict=True):
        setattr(crf, name, torch.nn.Parameter(getattr(inputs, field)))
        setattr(inputs, field, getattr(crf, name))

    @torch.no_grad()
    def decode() -> list[list[int]]:
        return crf.decode(inputs.unary, inputs.mask)

    def padded() -> Tensor:
        return torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in decode()], True)

    yield _step(
        inputs, "pytorch-crf", "log", lambda: -crf(inputs.unary, inputs.gold, inputs.mask, "mean")
    )
    yield Entry("pytorch-crf", "argmax", decode, padded)


def torch_struct(inputs: Inputs, library: Any) -> Iterator[Entry]:
    batch, length, labels = inputs.unary.shape
    if batch * length * labels**3 > MAX_CUBIC_ENTRIES:
        return
    inputs, lengths = _finite(inputs), inputs.mask.sum(1)
    one_hot = torch.nn.functional.one_hot
    first, last = (
        one_hot(lengths * 0, length).unsqueeze(2),
        one_hot(lengths - 1, length).unsqueeze(2),
    )
    gold, examples = inputs.gold, torch.arange(batch, device=lengths.device).unsqueeze(1)

    def loss(semiring: Any, margin: float) -> Tensor:
        unary = inputs.unary + first * inputs.start + last * inputs.end
        unary = unary + margin * (1 - one_hot(gold, labels))
        edges = (
            unary[:, 1:, :, None] + inputs.transition.T + first[:, :-1, None] * unary[:, :-1, None]
        )
        steps = torch.arange(length - 1, device=gold.device)
        gold_score = (edges[examples, steps, gold[:, 1:], gold[:, :-1]] * inputs.mask[:, 1:]).sum(1)
        return (library.LinearChain(semiring).sum(edges, lengths) - gold_score).mean()

    yield _step(inputs, "torch-struct", "hinge", lambda: loss(library.MaxSemiring, 1.0))
    yield _step(inputs, "torch-struct", "log", lambda: loss(library.LogSemiring, 0.0))


def jax_scan(inputs: Inputs, jax: Any) -> Iterator[Entry]:
    from scripts.benchmarks import jax_scan as scan

    device = inputs.unary.device.type
    if device == "cuda" and jax.default_backend() != "gpu":
        print("Leaving out jax: it was installed without CUDA")
        return
    with warnings.catch_warnings(action="ignore"):  # JAX narrows int64 labels
        *parameters, mask, gold = (
            jax.device_put(tensor.detach().cpu().numpy(), jax.devices(device)[0])
            for tensor in (*inputs.leaves(), inputs.mask, inputs.gold)
        )

    def fastest(task: str, function: Any, answer: Callable[[Any], Any], *rest: Any) -> Entry:
        def call(compiled: Any) -> Any:
            return jax.block_until_ready(compiled(parameters, mask, *rest))

        programs = {
            spelling: function.lower(parameters, mask, *rest, spelling).compile()
            for spelling in scan.spellings(inputs.unary.shape[2])
        }
        calls = {name: functools.partial(call, program) for name, program in programs.items()}
        seconds = median_seconds(calls, device, rounds=1)
        best = min(seconds, key=seconds.__getitem__)
        memory = programs[best].memory_analysis()
        size = memory.temp_size_in_bytes + memory.output_size_in_bytes
        return Entry("JAX scan", task, calls[best], lambda: answer(calls[best]()), size)

    def to_torch(array: Any) -> Tensor:
        return torch.from_numpy(np.array(array))

    yield fastest(
        "hinge", scan.hinge_step, lambda out: (to_torch(out[0]), to_torch(out[1][0])), gold
    )
    yield fastest("argmax", scan.decode, to_torch)


def torbi(inputs: Inputs, library: Any) -> Iterator[Entry]:
    inputs, lengths = _finite(inputs), inputs.mask.sum(1)
    # It has no end scores, and indexes transitions [next, previous].
    last = torch.nn.functional.one_hot(lengths - 1, inputs.unary.shape[1]).unsqueeze(2)
    arguments = inputs.unary + last * inputs.end, lengths.int(), inputs.transition.T, inputs.start
    plain = [argument.detach().contiguous() for argument in arguments]

    def decode() -> Tensor:
        return library.decode(*plain, num_threads=torch.get_num_threads())

    yield Entry("torbi", "argmax", decode, decode)


PEERS = {"torchcrf": pytorch_crf, "torch_struct": torch_struct, "jax": jax_scan, "torbi": torbi}


@functools.cache
def _load(module: str) -> Any:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    try:
        with warnings.catch_warnings(action="ignore"):
            return importlib.import_module(module)
    except (ImportError, OSError, RuntimeError) as error:
        print(f"Leaving out {module}: {error}")
        return None


def entries(inputs: Inputs, peers: list[str]) -> list[Entry]:
    """Ours and those of the peers that load. Raises if any gives another answer than ours."""
    found = list(ours(inputs))
    expected = {entry.task: entry.answer() for entry in found}
    for module in peers:
        if library := _load(module):
            for entry in PEERS[module](inputs, library):
                _check(entry, expected[entry.task], inputs)
                found.append(entry)
    return found


def _check(entry: Entry, expected: Any, inputs: Inputs) -> None:
    """The peers round more than we do, so a near tie may change a few labels, but no total."""
    answer, chain, message = (
        entry.answer(),
        inputs.chain(),
        f"{entry.library} disagrees on {entry.task}",
    )
    rounding = 2e-6 * inputs.mask.shape[1] ** 1.5 + 1e-3
    if entry.task == "argmax":
        scores = chain.score(answer.to(expected)), chain.score(expected)
        torch.testing.assert_close(*scores, rtol=1e-5, atol=rounding, msg=message)
        return
    torch.testing.assert_close(
        answer[0].to(expected[0]), expected[0], rtol=1e-4, atol=rounding, msg=message
    )
    # The gradient is a difference of probabilities, divided by the batch size.
    batch, length = inputs.mask.shape
    error = (answer[1].to(expected[1]) - expected[1]).abs().sum() * batch / inputs.mask.sum()
    if not error <= 2e-3 + 1e-5 * length:
        raise AssertionError(f"{message}: the gradients differ")
