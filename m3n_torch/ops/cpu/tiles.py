"""Operations on tiles, for use in kernels.

A tile is up to 64 consecutive numbers in up to 8 registers; the type of the pointer that loads it
says how many. ``+ - * /`` and the functions here work lane by lane, and broadcast a number.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba.core import cgutils, types
from numba.extending import lower_builtin, type_callable

from m3n_torch.ops.cpu import registers
from m3n_torch.ops.cpu.functions import inline, primitive
from m3n_torch.ops.cpu.registers import Register
from m3n_torch.ops.cpu.types import Pointer, PointerType, TileType


def _split(builder: IRBuilder, tile: TileType, value: Any) -> list[Register]:
    """The registers of a tile, or of a number broadcast to one."""
    if isinstance(value.type, ir.ArrayType):
        return [builder.extract_value(value, index) for index in range(tile.registers)]
    scalar = tile.register.element
    if value.type != scalar:
        value = (builder.fptrunc if tile.dtype.bitwidth == 32 else builder.fpext)(value, scalar)
    return [registers.broadcast(builder, tile.register, value)] * tile.registers


def _map(
    builder: IRBuilder, tile: TileType, operation: Callable[..., Register], *values: Any
) -> list[Register]:
    operands = zip(*(_split(builder, tile, value) for value in values), strict=True)
    return [operation(builder, *group) for group in operands]


def _lanewise(operation: Callable[..., Register], *kinds: types.Type) -> Any:
    tile = next(kind for kind in kinds if isinstance(kind, TileType))
    return tile, lambda b, *values: cgutils.pack_array(b, _map(b, tile, operation, *values))


def _define_operator(function: Callable[..., Any], operation: Callable[..., Register]) -> None:
    @type_callable(function)
    def type_operator(context: Any) -> Callable[..., Any]:
        return lambda left, right: left if isinstance(left, TileType) else None

    @lower_builtin(function, TileType, TileType)
    @lower_builtin(function, TileType, types.Float)
    def lower_operator(context: Any, builder: IRBuilder, signature: Any, arguments: Any) -> Any:
        return _lanewise(operation, *signature.args)[1](builder, *arguments)


_define_operator(operator.add, IRBuilder.fadd)
_define_operator(operator.sub, IRBuilder.fsub)
_define_operator(operator.mul, IRBuilder.fmul)
_define_operator(operator.truediv, IRBuilder.fdiv)


@primitive
def maximum(left: TileType, right: types.Type) -> Any:
    """The larger of the two; ``right`` if either is NaN."""
    return _lanewise(registers.maximum, left, right)


@primitive
def minimum(left: TileType, right: types.Type) -> Any:
    """The smaller of the two; ``right`` if either is NaN."""
    return _lanewise(registers.minimum, left, right)


@primitive
def multiply_add(left: TileType, right: types.Type, rest: TileType) -> Any:
    return _lanewise(registers.multiply_add, left, right, rest)


@primitive
def exp(tile: TileType) -> Any:
    return _lanewise(registers.exp, tile)


@primitive
def log(tile: TileType) -> Any:
    return _lanewise(registers.log, tile)


@primitive
def zero_below(tile: TileType, test: TileType, limit: types.Float) -> Any:
    """``tile``, with 0 in the lanes where ``test < limit``."""

    def choose(builder: IRBuilder, value: Register, test: Register, limit: Register) -> Register:
        below = builder.fcmp_ordered("<", test, limit)
        return builder.select(below, registers.constant(value.type, 0.0), value)

    return _lanewise(choose, tile)


def _folded(combine: Callable[..., Register], tile: TileType) -> Any:
    return tile.dtype, lambda b, value: registers.fold(b, combine, _split(b, tile, value))


@primitive
def largest(tile: TileType) -> Any:
    return _folded(registers.maximum, tile)


@primitive
def smallest(tile: TileType) -> Any:
    return _folded(registers.minimum, tile)


@primitive
def total(tile: TileType) -> Any:
    return _folded(IRBuilder.fadd, tile)


@primitive
def at_least(tile: TileType, limit: types.Float) -> Any:
    """An integer with one bit for each lane, set where ``tile >= limit``."""

    def emit(builder: IRBuilder, *values: Any) -> Any:
        bits = cgutils.intp_t(0)
        tests = _map(builder, tile, lambda b, *pair: b.fcmp_ordered(">=", *pair), *values)
        for index, test in enumerate(tests):
            own = builder.zext(builder.bitcast(test, ir.IntType(tile.lanes)), bits.type)
            bits = builder.or_(bits, builder.shl(own, bits.type(index * tile.lanes)))
        return bits

    return types.int64, emit


@primitive
def width(pointer: PointerType) -> Any:
    """How many numbers a tile loaded through this pointer holds. A compile-time constant."""
    return types.int64, lambda builder, _: cgutils.intp_t(pointer.tile.lanes * pointer.registers)


@primitive
def _extent(pointer: PointerType, count: types.Integer) -> Any:
    return types.int64, lambda builder, _, count: count.type(1) if pointer.single else count


@inline
def tiles(pointer: Pointer, count: int) -> range:
    """Where each tile of a row of K numbers starts."""
    return range(0, _extent(pointer, count), width(pointer))


@primitive
def full(pointer: PointerType, number: types.Float) -> Any:
    """A tile of the kind that the pointer loads, with the number in every lane."""
    tile = pointer.tile
    return tile, lambda builder, _, value: cgutils.pack_array(builder, _split(builder, tile, value))


def _lane_tests(builder: IRBuilder, tile: TileType, relation: str, index: Any) -> list[Register]:
    """For each register, which of its lanes' positions in the tile stand in this relation."""
    integer = ir.VectorType(ir.IntType(tile.dtype.bitwidth), tile.lanes)
    limit = registers.broadcast(builder, integer, builder.trunc(index, integer.element))
    starts = range(0, tile.lanes * tile.registers, tile.lanes)
    lanes = (ir.Constant(integer, list(range(start, start + tile.lanes))) for start in starts)
    return [builder.icmp_signed(relation, positions, limit) for positions in lanes]


@primitive
def one_lane(
    pointer: PointerType, lane: types.Integer, there: types.Float, rest: types.Float
) -> Any:
    """Like :func:`full`, but with another number in one lane, which may lie outside the tile."""
    tile = pointer.tile

    def emit(builder: IRBuilder, _: Any, lane: Any, *numbers: Any) -> Any:
        choices = [_split(builder, tile, number)[0] for number in numbers]
        tests = _lane_tests(builder, tile, "==", lane)
        return cgutils.pack_array(builder, [builder.select(test, *choices) for test in tests])

    return tile, emit


def _addresses(builder: IRBuilder, tile: TileType, pointer: Any) -> list[Any]:
    first = builder.bitcast(pointer, tile.register.as_pointer())
    return [builder.gep(first, [cgutils.intp_t(index)]) for index in range(tile.registers)]


_UNALIGNED = 1


@primitive
def load(pointer: PointerType) -> Any:
    def emit(builder: IRBuilder, address: Any) -> Any:
        addresses = _addresses(builder, pointer.tile, address)
        return cgutils.pack_array(builder, [builder.load(at, align=_UNALIGNED) for at in addresses])

    return pointer.tile, emit


@primitive
def store(pointer: PointerType, tile: TileType) -> Any:
    def emit(builder: IRBuilder, address: Any, value: Any) -> None:
        addresses = _addresses(builder, tile, address)
        for at, register in zip(addresses, _split(builder, tile, value), strict=True):
            builder.store(register, at, align=_UNALIGNED)

    return types.none, emit


@primitive
def load_first(pointer: PointerType, count: types.Integer, fill: types.Float) -> Any:
    """Like :func:`load`, but reads at most ``count`` numbers, and fills the other lanes."""
    tile = pointer.tile
    name = f"llvm.masked.load.{registers.suffix(tile.register)}.p0"

    def emit(builder: IRBuilder, address: Any, count: Any, fill: Any) -> Any:
        other, align = _split(builder, tile, fill)[0], cgutils.int32_t(_UNALIGNED)
        masks = _lane_tests(builder, tile, "<", count)
        loaded = [
            registers.call(builder, name, tile.register, at, align, mask, other)
            for at, mask in zip(_addresses(builder, tile, address), masks, strict=True)
        ]
        return cgutils.pack_array(builder, loaded)

    return tile, emit


@primitive
def store_first(pointer: PointerType, count: types.Integer, tile: TileType) -> Any:
    """Like :func:`store`, but writes at most ``count`` numbers."""
    name = f"llvm.masked.store.{registers.suffix(tile.register)}.p0"

    def emit(builder: IRBuilder, address: Any, count: Any, value: Any) -> None:
        addresses, masks = (
            _addresses(builder, tile, address),
            _lane_tests(builder, tile, "<", count),
        )
        for index, register in enumerate(_split(builder, tile, value)):
            whole = builder.icmp_signed(">=", count, count.type((index + 1) * tile.lanes))
            # Masked stores are several times slower on AMD processors.
            with builder.if_else(whole) as (unmasked, masked):
                with unmasked:
                    builder.store(register, addresses[index], align=_UNALIGNED)
                with masked:
                    where = addresses[index], cgutils.int32_t(_UNALIGNED), masks[index]
                    registers.call(builder, name, ir.VoidType(), register, *where)

    return types.none, emit


@primitive
def smallest_trusted(tile: TileType) -> Any:
    """The least sum of products of :func:`exp` that the terms it cut to 0 cannot affect."""
    limit = math.exp(0.58 * registers.EXP_CUTOFF[tile.dtype.bitwidth])
    return tile.dtype, lambda builder, _: tile.register.element(limit)
