"""Benchmarks that need no peer: every method, growth with size, start-up and a real model."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

import m3n_torch as m3n
from scripts.benchmarks.inputs import Inputs, Shape, make_inputs
from scripts.benchmarks.measure import median_seconds, peak_bytes
from scripts.benchmarks.peers import Row

Method = Callable[[m3n.Chain, Tensor], Tensor]


def _methods(inputs: Inputs) -> dict[str, Method]:
    labels, device = inputs.unary.shape[2], inputs.unary.device
    weighted = m3n.costs.Hamming(class_weight=torch.rand(labels, device=device))
    on_edges = m3n.costs.Parts(edge=torch.rand(labels, labels, device=device))
    candidates = torch.nn.functional.one_hot(inputs.gold, labels).bool()
    candidates[:, ::3] = True
    hinge, log = m3n.hinge_loss, m3n.log_loss
    free = m3n.Constraints(inputs.transition.isfinite(), inputs.start.isfinite())
    layer, module = m3n.nn.ChainLayer(labels, constraints=free).to(device), m3n.nn.HingeLoss()
    layer.transitions.data = inputs.transition.detach()
    matrices = inputs.transition.detach().repeat(*inputs.gold[:, 1:].shape, 1, 1).requires_grad_()

    def per_step() -> m3n.Chain:
        matrices.grad = None
        return m3n.Chain(inputs.unary, matrices, mask=inputs.mask)

    return {
        "cross_entropy (torch)": lambda _, gold: torch.nn.functional.cross_entropy(
            inputs.unary.flatten(0, 1), gold.flatten()
        ),
        "score": lambda chain, gold: chain.score(gold),
        "argmax": lambda chain, _: chain.argmax(),
        "max": lambda chain, _: chain.max(),
        "log_partition": lambda chain, _: chain.log_partition(),
        "marginals": lambda chain, _: chain.marginals(),
        "max_marginals": lambda chain, _: chain.max_marginals(),
        "edge_marginals": lambda chain, _: chain.edge_marginals(),
        "entropy": lambda chain, _: chain.entropy(),
        "span_probability": lambda chain, gold: chain.span_probability(gold, 2, 5),
        "topk(5)": lambda chain, _: chain.topk(5)[0],
        "sample(5)": lambda chain, _: chain.sample(5),
        "hinge_loss": hinge,
        "HingeLoss, constrained layer": lambda _, gold: module(
            layer(inputs.unary, inputs.mask), gold
        ),
        "hinge_loss, per-step matrices": lambda _, gold: hinge(per_step(), gold),
        "hinge_loss, class weights": functools.partial(hinge, cost=weighted),
        "hinge_loss, edge cost": functools.partial(hinge, cost=on_edges),
        "hinge_loss, 0/1 cost": functools.partial(hinge, cost=m3n.costs.ZeroOne()),
        "hinge_loss, slack": functools.partial(hinge, rescale="slack"),
        "hinge_loss, candidates": lambda chain, _: hinge(chain, candidates),
        "perceptron_loss": m3n.perceptron_loss,
        "log_loss": log,
        "log_loss, per-step matrices": lambda _, gold: log(per_step(), gold),
        "log_loss, cost, temperature": functools.partial(
            log, cost=m3n.costs.Hamming(), temperature=0.5
        ),
        "log_loss, candidates": lambda chain, _: log(chain, candidates),
        "exp_loss": m3n.exp_loss,
        "pointwise_log_loss": m3n.pointwise_log_loss,
        "pointwise_exp_loss": m3n.pointwise_exp_loss,
        "pointwise_hinge_loss": m3n.pointwise_hinge_loss,
    }


def _run(inputs: Inputs, method: Method, backward: bool) -> None:
    with torch.set_grad_enabled(backward):
        result = method(inputs.chain(), inputs.gold)
        if result.requires_grad:
            inputs.backward(result.sum() if result.dim() else result)


def methods(shapes: list[Shape], device: str) -> Iterator[Row]:
    """Milliseconds for each method and loss: without gradient, and with the backward pass."""
    table: dict[str, Row] = {}
    for shape in shapes:
        inputs = make_inputs(shape, "trained", device)
        for backward in (False, True):
            calls = {
                name: functools.partial(_run, inputs, method, backward)
                for name, method in _methods(inputs).items()
            }
            for name, seconds in median_seconds(calls, device, rounds=3, turn=0.01).items():
                column = f"{shape}{' + backward' if backward else ''}"
                table.setdefault(name, {"ms": name})[column] = 1e3 * seconds
    yield from table.values()


def growth(device: str) -> Iterator[Row]:
    """Time and memory as each size grows tenfold."""
    for shape in [(32, 128, 17), (320, 128, 17), (32, 1280, 17), (320, 1280, 17), (32, 128, 170)]:
        inputs, row = make_inputs(shape, "random", device), {"shape": shape}
        for name, loss in (("hinge", m3n.hinge_loss), ("log", m3n.log_loss)):
            call = functools.partial(_run, inputs, loss, True)
            row[f"{name} ms"] = 1e3 * median_seconds({name: call}, device)[name]  # type: ignore[assignment]
            row[f"{name} memory / unary"] = peak_bytes(call, device) / inputs.unary.nbytes  # type: ignore[assignment]
        yield row


def dense_rate(device: str) -> Iterator[Row]:
    """Viterbi at K=256 when no row can be skipped, beside a float32 matrix product."""
    batch, length, labels = 16, 128, 256
    # Staying on a label is by far the best move, so every column needs a row of its own.
    transition = 3 * torch.eye(labels, device=device)
    chain = m3n.Chain(0.01 * torch.randn(batch, length, labels, device=device), transition)
    matrix = torch.randn(2048, 2048, device=device)
    seconds = median_seconds({"ours": chain.argmax, "sgemm": lambda: matrix @ matrix}, device)
    ours, sgemm = batch * (length - 1) * labels**2 / seconds["ours"], 2048**3 / seconds["sgemm"]
    yield {"G add-max/s": ours / 1e9, "G multiply-add/s": sgemm / 1e9, "share": ours / sgemm}


_FIRST_CALLS = """
import sys, time, torch, m3n_torch as m3n
for shape in (32, 128, 17), (5, 77, 17):
    unary = torch.randn(shape, device=sys.argv[2], requires_grad=True)
    transition, gold = unary.new_zeros(17, 17), unary.argmax(2)
    began = time.perf_counter()
    getattr(m3n, sys.argv[1])(m3n.Chain(unary, transition), gold).backward()
    unary.grad.sum().item()
    print(time.perf_counter() - began)
"""


def start_up(device: str) -> Iterator[Row]:
    """Seconds for a process's first step, including the import of Numba or Triton."""
    for loss in ("hinge_loss", "log_loss"):
        with tempfile.TemporaryDirectory() as cache:
            environment = {**os.environ, "NUMBA_CACHE_DIR": cache, "TRITON_CACHE_DIR": cache}
            command = [sys.executable, "-c", _FIRST_CALLS, loss, device]
            (cold, _), (warm, resized) = (
                map(float, subprocess.check_output(command, env=environment).split())
                for _ in range(2)
            )
        yield {
            "seconds": loss,
            "first ever": cold,
            "later process": warm,
            "then a new shape": resized,
        }


def tagger(device: str) -> Iterator[Row]:
    """A whole training step of a small BiLSTM tagger, with each loss."""
    inputs, words = make_inputs((32, 40, 17), "random", device), torch.randint(5000, (32, 40))
    embedding, lstm = (
        torch.nn.Embedding(5000, 100),
        torch.nn.LSTM(100, 128, batch_first=True, bidirectional=True),
    )
    head, layer = torch.nn.Linear(256, 17), m3n.nn.ChainLayer(17)
    model, words = torch.nn.ModuleList([embedding, lstm, head, layer]).to(device), words.to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    ignoring = inputs.gold.masked_fill(~inputs.mask, m3n.IGNORE).flatten()
    losses: dict[str, Callable[[Tensor], Tensor]] = {
        "cross-entropy": lambda out: torch.nn.functional.cross_entropy(out.flatten(0, 1), ignoring),
        "hinge": lambda out: m3n.hinge_loss(layer(out, inputs.mask), inputs.gold),
        "log loss": lambda out: m3n.log_loss(layer(out, inputs.mask), inputs.gold),
    }

    def step(loss: Callable[[Tensor], Tensor]) -> None:
        optimizer.zero_grad()
        loss(head(lstm(embedding(words))[0])).backward()
        optimizer.step()

    calls = {name: functools.partial(step, loss) for name, loss in losses.items()}
    seconds = median_seconds(calls, device, rounds=100, turn=0)
    for name, taken in seconds.items():
        yield {"loss": name, "ms": 1e3 * taken, "ratio": taken / seconds["cross-entropy"]}
