"""Two Numba types: a pointer into a tensor, and a tile of numbers held in SIMD registers.

Kernels take pointers because arrays cost microseconds to pass in and are reference-counted inside.
They use tiles because LLVM does not vectorise a maximum without fast-math, which breaks ``-inf``.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

from m3n_torch.ops.cpu.functions import primitive

REGISTER_BYTES = 32
"""The size of an AVX2 register. LLVM splits it for processors with smaller ones."""

Pointer = Any
"""Annotates a pointer in a kernel. It can be indexed, and moved with ``+``."""
Tile = Any
"""Annotates a tile in a kernel."""


class TileType(types.Type):
    def __init__(self, dtype: types.Float, registers: int) -> None:
        self.dtype, self.registers = dtype, registers
        self.lanes = REGISTER_BYTES * 8 // dtype.bitwidth
        scalar = ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType()
        self.register = ir.VectorType(scalar, self.lanes)
        super().__init__(f"tile({dtype} x {self.lanes * registers})")


@register_model(TileType)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: TileType) -> None:
        super().__init__(manager, tile, ir.ArrayType(tile.register, tile.registers))


class PointerType(types.CPointer):
    """``registers`` is the size of the tiles that are loaded through the pointer.

    ``single`` promises that one tile holds a whole row, which lets LLVM drop the loops over tiles.
    """

    def __init__(self, dtype: types.Type, registers: int = 1, single: bool = False) -> None:
        self.registers, self.single = registers, single
        super().__init__(dtype)
        self.name = f"pointer({dtype} x {registers}, {single=})"

    @property
    def key(self) -> tuple[types.Type, int, bool]:
        return self.dtype, self.registers, self.single

    @property
    def tile(self) -> TileType:
        return TileType(self.dtype, self.registers)


register_model(PointerType)(models.PointerModel)


@type_callable(operator.add)
def _type_move(context: Any) -> Callable[..., Any]:
    def typer(pointer: types.Type, offset: types.Type) -> types.Type | None:
        movable = isinstance(pointer, PointerType) and isinstance(offset, types.Integer)
        return pointer if movable else None

    return typer


@lower_builtin(operator.add, PointerType, types.Integer)
def _move(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.gep(arguments[0], [arguments[1]])


@primitive
def present(pointer: PointerType) -> Any:
    """Whether a tensor was given rather than None."""
    return types.boolean, cgutils.is_not_null


@primitive
def as_integers(pointer: PointerType) -> Any:
    """The same memory, to hold int32 values."""
    return PointerType(types.int32), lambda b, value: b.bitcast(value, cgutils.int32_t.as_pointer())


@primitive
def lowest_bit(bits: types.Integer) -> Any:
    """The index of the lowest bit that is set; 64 if none is."""
    return types.int64, lambda builder, value: builder.cttz(value, cgutils.false_bit)
