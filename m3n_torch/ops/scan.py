"""A loop over time that stays a loop when it is exported, so that the length stays dynamic."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from m3n_torch.core.tracing import is_exporting

Step = Callable[[Tensor, Sequence[Tensor]], tuple[Tensor, Sequence[Tensor]]]


def scan(
    step: Step, carry: Tensor, inputs: Sequence[Tensor], *, reverse: bool = False
) -> tuple[Tensor, Sequence[Tensor]]:
    """Run ``carry, outputs = step(carry, slices)`` along axis 1 of ``inputs``.

    Returns the last carry, and each output stacked along axis 1.
    """
    if is_exporting():
        return _exported_scan(step, carry, inputs, reverse)
    slices = list(zip(*(tensor.unbind(1) for tensor in inputs), strict=True))
    results = []
    for current in reversed(slices) if reverse else slices:
        carry, outputs = step(carry, current)
        results.append(outputs)
    if reverse:
        results.reverse()
    return carry, [torch.stack(column, 1) for column in zip(*results, strict=True)]


def _exported_scan(
    step: Step, carry: Tensor, inputs: Sequence[Tensor], reverse: bool
) -> tuple[Tensor, Sequence[Tensor]]:
    # Torch has no public loop operator that ONNX runs as fast.
    from torch._higher_order_ops.scan import scan as scan_operator

    def unaliased_step(carry: Tensor, slices: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        carry, outputs = step(carry, slices)
        return carry.clone(), [output.clone() for output in outputs]

    time_first = [tensor.transpose(0, 1) for tensor in inputs]
    carry, outputs = scan_operator(unaliased_step, carry, time_first, reverse=reverse)
    return carry, [output.transpose(0, 1) for output in outputs]
