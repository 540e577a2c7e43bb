"""The package's exceptions, and the checks that refuse a wrong tensor."""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor

Kind = Literal["floating-point", "integer", "boolean", "boolean or integer", "real"]
_FLOATS = {torch.float16, torch.bfloat16, torch.float32, torch.float64}
_INTEGERS = {getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)}
_DTYPES = {
    "floating-point": _FLOATS,
    "integer": _INTEGERS,
    "boolean": {torch.bool},
    "boolean or integer": {torch.bool, *_INTEGERS},
    "real": {torch.bool, *_INTEGERS, *_FLOATS},
}


class InputError(ValueError):
    """A fault in the user's files or options. Commands print it without a traceback."""


class UnsupportedError(ValueError, NotImplementedError):
    """The structure cannot answer this exactly, so it does not answer."""


class DtypeError(ValueError, TypeError):
    """An argument is not a tensor, or holds the wrong kind of number."""


def check_tensor(name: str, value: object, kind: Kind, device: torch.device | None = None) -> None:
    """Refuse anything but a tensor of this kind of number, on this device."""
    if not isinstance(value, Tensor):
        raise DtypeError(
            f"{name} must be {_article(kind)} {kind} tensor, got {type(value).__name__}"
        )
    if value.dtype not in _DTYPES[kind]:
        raise DtypeError(f"{name} must be {_article(kind)} {kind} tensor, got {value.dtype}")
    if device is not None and value.device != device:
        raise ValueError(f"{name} must be on device {device}, like the scores, got {value.device}")


def _article(kind: Kind) -> str:
    return "an" if kind == "integer" else "a"


def check_shape(name: str, value: Tensor, axes: str, shape: Sequence[int]) -> None:
    if value.shape != shape:
        raise ValueError(f"{name} must have shape {axes} = {list(shape)}, got {list(value.shape)}")


def check_values(valid: Tensor, rule: str, details: Callable[[list[int]], str]) -> None:
    """Insist that ``valid`` holds everywhere, without making the host wait for a device.

    On the CPU this raises ``ValueError`` with the rule and ``details`` of the first index that
    breaks it. On other devices and in compiled code it is an assertion that runs with the data.
    """
    if torch.compiler.is_compiling() or not valid.is_cpu:
        torch._assert_async(valid.all(), rule)
    elif not valid.all():
        raise ValueError(f"{rule}, got {details((~valid).nonzero()[0].tolist())}")


def check_entries(name: str, value: Tensor, valid: Tensor, rule: str) -> None:
    """:func:`check_values` for a rule about each entry of ``value``."""
    check_values(valid, f"{name} must {rule}", lambda at: f"{value[tuple(at)].item()} at {at}")
