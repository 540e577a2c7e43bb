"""LLVM instructions on one SIMD register, including ``exp`` and ``log``, which LLVM would not
vectorise by itself."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba.core import cgutils

Register = Any

EXP_CUTOFF = {32: -60.0, 64: -400.0}
"""By bit width: ``exp`` is 0 below this, which keeps slow subnormal numbers out of products."""

_MANTISSA_BITS = {32: 23, 64: 52}
_EXPONENT_BIAS = {32: 127, 64: 1023}
_EXP_TERMS = {32: 8, 64: 14}
_LOG_TERMS = {32: 5, 64: 11}
# The leading part has few enough bits for its products with an exponent to be exact.
_LOG2_LEADING = 0.693359375
_LOG2_REST = -2.1219444005469058e-4


def bit_width(register: ir.VectorType) -> int:
    return 32 if isinstance(register.element, ir.FloatType) else 64


def constant(register: ir.VectorType, value: float) -> Register:
    return ir.Constant(register, [value] * register.count)


def broadcast(builder: IRBuilder, register: ir.VectorType, scalar: Any) -> Register:
    first = builder.insert_element(ir.Constant(register, None), scalar, cgutils.int32_t(0))
    return shuffle(builder, first, [0] * register.count)


def shuffle(builder: IRBuilder, value: Register, lanes: Sequence[int]) -> Register:
    order = ir.Constant(ir.VectorType(cgutils.int32_t, len(lanes)), list(lanes))
    return builder.shuffle_vector(value, value, order)


def call(builder: IRBuilder, name: str, result: ir.Type, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def suffix(register: ir.VectorType) -> str:
    return f"v{register.count}f{bit_width(register)}"


def maximum(builder: IRBuilder, left: Register, right: Register) -> Register:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def minimum(builder: IRBuilder, left: Register, right: Register) -> Register:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def multiply_add(builder: IRBuilder, left: Register, right: Register, rest: Register) -> Register:
    return call(builder, f"llvm.fmuladd.{suffix(left.type)}", left.type, left, right, rest)


def fold(builder: IRBuilder, combine: Callable[..., Register], registers: list[Register]) -> Any:
    """Combine every lane of the registers into one number, in a balanced tree."""
    while len(registers) > 1:
        paired = [
            combine(builder, *pair) for pair in zip(registers[::2], registers[1::2], strict=False)
        ]
        registers = paired + registers[2 * len(paired) :]
    (value,) = registers
    while (half := value.type.count // 2) >= 1:
        low, high = (shuffle(builder, value, range(at, at + half)) for at in (0, half))
        value = combine(builder, low, high)
    return builder.extract_element(value, cgutils.int32_t(0))


def _polynomial(builder: IRBuilder, x: Register, coefficients: Sequence[float]) -> Register:
    # Estrin's scheme: the recursions wait on each result, so depth matters more than count.
    terms = [constant(x.type, coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        paired = [multiply_add(builder, high, x, low) for low, high in pairs]
        terms, x = paired + terms[2 * len(paired) :], builder.fmul(x, x)
    return terms[0]


def exp(builder: IRBuilder, x: Register) -> Register:
    """For ``x <= 0``: ``2^n`` times the Taylor series of ``exp(x - n log 2)``."""
    real, bits = x.type, bit_width(x.type)
    integer, mantissa = ir.VectorType(ir.IntType(bits), real.count), _MANTISSA_BITS[bits]
    # Adding this rounds to a whole number, and leaves the biased exponent in the lowest bits.
    rounder = constant(real, 1.5 * 2.0**mantissa + _EXPONENT_BIAS[bits])
    rounded = multiply_add(builder, x, constant(real, 1 / math.log(2)), rounder)
    n = builder.fsub(rounded, rounder)
    rest = multiply_add(builder, n, constant(real, -_LOG2_LEADING), x)
    rest = multiply_add(builder, n, constant(real, -_LOG2_REST), rest)
    series = _polynomial(builder, rest, [1 / math.factorial(k) for k in range(_EXP_TERMS[bits])])
    power = builder.shl(builder.bitcast(rounded, integer), constant(integer, mantissa))
    large_enough = builder.fcmp_ordered(">", x, constant(real, EXP_CUTOFF[bits]))
    result = builder.fmul(series, builder.bitcast(power, real))
    return builder.select(large_enough, result, constant(real, 0.0))


def log(builder: IRBuilder, x: Register) -> Register:
    """For normal ``x > 0``: ``n log 2`` plus the series of ``2 atanh((m - 1) / (m + 1))``."""
    real, bits = x.type, bit_width(x.type)
    integer = ir.VectorType(ir.IntType(bits), real.count)
    mantissa, one = constant(integer, _MANTISSA_BITS[bits]), constant(real, 1.0)
    # Split x into m * 2^n with m between the square roots of 1/2 and 2.
    pattern = builder.bitcast(x, integer)
    above = builder.sub(pattern, builder.bitcast(constant(real, math.sqrt(0.5)), integer))
    n = builder.ashr(above, mantissa)
    m = builder.bitcast(builder.sub(pattern, builder.shl(n, mantissa)), real)
    s = builder.fdiv(builder.fsub(m, one), builder.fadd(m, one))
    coefficients = [2 / (2 * k + 1) for k in range(_LOG_TERMS[bits])]
    series = _polynomial(builder, builder.fmul(s, s), coefficients)
    whole = builder.fmul(builder.sitofp(n, real), constant(real, math.log(2)))
    return multiply_add(builder, s, series, whole)
