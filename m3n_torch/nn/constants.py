"""Lets a module's constant tensors, such as constraints and costs, follow it between devices."""

from collections.abc import Callable

import torch
from torch import Tensor


def follow(constant: Tensor, convert: Callable[[Tensor], Tensor]) -> Tensor:
    """Move ``constant`` to the device that ``Module._apply`` is sending a module to.

    Buffers would move by themselves, but ``half()`` would round them and ``to_empty()`` would erase
    them, and no ``state_dict`` holds these to bring them back.
    """
    device = convert(torch.empty(0, device=constant.device)).device
    if device.type == "meta":
        return constant
    # Apple's GPUs have no float64.
    narrow = device.type == "mps" and constant.dtype == torch.float64
    return constant.to(device, torch.float32 if narrow else constant.dtype)
