"""Compiles a kernel when it is first called, and hands it tensors as a C struct of pointers.

A kernel is ``function(jobs, task, worker) -> bool``, where ``jobs[0]`` is a named tuple whose
annotations say what each field holds. It is compiled once per dtype and tile size.
"""

import functools
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import torch
from numba.core import types
from numba.extending import models, register_model
from torch import Tensor

from m3n_torch.ops.cpu.functions import OPTIONS
from m3n_torch.ops.cpu.threads import compile_cached, run_tasks
from m3n_torch.ops.cpu.types import REGISTER_BYTES, PointerType

Reals = Annotated[Any, "float32 or float64"]
Integers = Annotated[Any, "int64"]
Flags = Annotated[Any, "bool"]

MAX_REGISTERS = 8
"""Half of AVX2's registers hold a tile of running results, and half what is being combined."""


@functools.cache
def tiling(size: int, dtype: torch.dtype) -> tuple[int, int]:
    """The registers per tile for rows of ``size`` numbers, and that size in whole tiles."""
    lanes = REGISTER_BYTES // dtype.itemsize
    needed = -(-size // lanes)
    tiles = -(-needed // MAX_REGISTERS)
    registers = -(-needed // tiles)
    return registers, tiles * registers * lanes


class _JobsType(types.CPointer):
    """Numba's disk cache notices changes to a kernel's own file only, and not to what it calls.

    The cache is keyed by signature, so this type carries the time of the last change to any op.
    """

    def __init__(self, job: types.Type) -> None:
        super().__init__(job)
        self.changed = _last_change()

    @property
    def key(self) -> tuple[types.Type, int]:
        return self.dtype, self.changed


register_model(_JobsType)(models.PointerModel)


@functools.cache
def _last_change() -> int:
    sources = Path(__file__).parents[1].glob("**/cpu/*.py")
    return max(source.stat().st_mtime_ns for source in sources)


def _numba_type(kind: Any, reals: PointerType) -> types.Type:
    if hasattr(kind, "_fields"):
        fields = [_numba_type(field, reals) for field in kind.__annotations__.values()]
        return types.NamedTuple(fields, kind)
    pointers = {Reals: reals, Integers: PointerType(types.int64), Flags: PointerType(types.uint8)}
    return {**pointers, int: types.int64, float: types.float64}[kind]


def _struct_codes(kind: Any) -> Iterator[str]:
    for field in kind.__annotations__.values():
        if hasattr(field, "_fields"):
            yield from _struct_codes(field)
        else:
            yield {int: "q", float: "d"}.get(field, "Q")


class Kernel:
    def __init__(self, job: type, function: Callable[..., bool]) -> None:
        self.job, self.function = job, function
        self.pack = struct.Struct("".join(_struct_codes(job))).pack
        self.compiled: dict[tuple[torch.dtype, int], Any] = {}

    def __call__(
        self,
        variant: tuple[torch.dtype, int],
        tasks: int,
        workers: int,
        *fields: Tensor | float | None,
    ) -> bool:
        """Run the tasks, and tell if all succeeded.

        ``fields`` are the job's, flattened. Tensors that the kernel writes must be contiguous.
        """
        alive, values = [], []
        for field in fields:
            if isinstance(field, Tensor):
                alive.append(field.contiguous())
                values.append(alive[-1].data_ptr())
            else:
                values.append(field or 0)
        compiled = self.compiled.get(variant) or self._compile(*variant)
        return run_tasks(compiled.address, self.pack(*values), tasks, workers)

    def _compile(self, dtype: torch.dtype, registers: int) -> Any:
        reals = PointerType(types.float32 if dtype == torch.float32 else types.float64, registers)
        jobs = _JobsType(_numba_type(self.job, reals))
        compiled = compile_cached(
            self.function, types.uint8(jobs, types.int64, types.int64), **OPTIONS
        )
        # If two threads compiled at once, both must run the copy that stays alive.
        return self.compiled.setdefault((dtype, registers), compiled)


def kernel(job: type) -> Callable[[Callable[..., bool]], Kernel]:
    return functools.partial(Kernel, job)
