"""The training step's two launches, with as little Python around them as possible.

On small inputs every call into torch costs as much as a kernel. So the kernels take the sum, and
all that the backward pass needs shares one tensor, the *trace*: scratch, values, then the best
labels or the prefixes.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from m3n_torch.core.labels import check_labels
from m3n_torch.ops.chain.cpu.decode import viterbi
from m3n_torch.ops.chain.cpu.gradient import differentiate_sweep
from m3n_torch.ops.chain.cpu.paths import count_paths
from m3n_torch.ops.chain.cpu.plan import make_plan
from m3n_torch.ops.chain.cpu.recording import record_sweep
from m3n_torch.ops.chain.scores import Gradients, Summing
from m3n_torch.ops.cpu.threads import run_tasks

Inputs = Sequence[Any]
"""The five scores and gold. Absent ones are None."""
_SAME_SIZE = {torch.float32: torch.int32, torch.float64: torch.int64}


def summed_forward(inputs: Inputs, summing: Summing) -> tuple[Tensor, tuple[Tensor, ...]]:
    inputs = [None if tensor is None else tensor.contiguous() for tensor in inputs]
    *scores, gold = [0 if tensor is None else tensor.data_ptr() for tensor in inputs]
    unary, (margin, smooth, divisor) = inputs[0], summing
    batch, length, labels = shape = unary.shape
    kernel, threads = record_sweep if smooth else viterbi, torch.get_num_threads()
    pack, address, tasks, workers, sizes, memory = make_plan(
        kernel, shape, unary.dtype, inputs[1].dim(), threads
    )
    # An int64 label takes the room of two float32 numbers at most, and lies at a multiple of 8.
    values_size, rest_size = batch + batch % 2, batch * length * (labels if smooth else 2)
    # Integers of the same size, which hooks that compress saved activations leave alone.
    trace = unary.new_empty(memory + values_size + rest_size, dtype=_SAME_SIZE[unary.dtype])
    total = unary.new_empty(())
    scratch, itemsize = trace.data_ptr(), trace.itemsize
    values = scratch + memory * itemsize
    rest = values + values_size * itemsize
    results = (rest, 0, 0, True, values) if smooth else (values, rest)
    job = pack(*scores, *sizes, scratch, gold, margin, *results, total.data_ptr(), divisor)
    if not run_tasks(address, job, tasks, workers):
        check_labels("gold", inputs[5], inputs[4], labels)
    return total, (trace,)


def summed_backward(
    inputs: Inputs, summing: Summing, grad_total: Tensor, trace: Tensor
) -> Gradients:
    inputs = [None if tensor is None else tensor.contiguous() for tensor in inputs]
    *scores, gold = [0 if tensor is None else tensor.data_ptr() for tensor in inputs]
    unary, transition, (_, smooth, divisor) = inputs[0], inputs[1], summing
    batch, length, labels = shape = unary.shape
    kernel, threads = differentiate_sweep if smooth else count_paths, torch.get_num_threads()
    pack, address, tasks, workers, sizes, memory = make_plan(
        kernel, shape, unary.dtype, transition.dim(), threads
    )
    empty, itemsize = unary.new_empty, trace.itemsize
    gradients = torch.empty_like(unary), torch.empty_like(transition), empty(labels), empty(labels)
    outputs = grad_total.data_ptr(), divisor, *[gradient.data_ptr() for gradient in gradients]
    rest = trace.data_ptr() + trace.nbytes - batch * length * (labels if smooth else 2) * itemsize
    values = rest - (batch + batch % 2) * itemsize
    if smooth:
        scratch = empty(memory)
        fields = scratch.data_ptr(), gold, values, rest, True, 0, 0, 0, 0
    else:
        fields = rest, gold, values, 0  # type: ignore[assignment]
    if not run_tasks(address, pack(*scores, *sizes, *fields, *outputs), tasks, workers):
        check_labels("gold", inputs[5], inputs[4], labels)
    return gradients
