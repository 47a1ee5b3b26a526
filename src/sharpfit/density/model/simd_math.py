"""SIMD operations that sums of Gaussians need besides arithmetic."""

import math
from typing import Any

from llvmlite import ir

from sharpfit._core.jit import jit_internal
from sharpfit._core.simd import WIDTH, broadcast, intrinsic, maximum

_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(10, -1, -1))
_LEADING_TERM = 1 / math.factorial(11)
# Adding this constant rounds to an integer, whose biased exponent ends up in the lowest bits.
_ROUNDER = 1.5 * 2.0**52 + 1023


@intrinsic
def _compute_power_of_two(_: Any, rounded: Any) -> Any:
    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integers = ir.VectorType(ir.IntType(64), WIDTH)
        bits = builder.shl(builder.bitcast(arguments[0], integers), integers([52] * WIDTH))
        return builder.bitcast(bits, rounded.vector)

    return rounded(rounded), generate_ir


@jit_internal(forceinline=True)
def exp(x: Any) -> Any:
    """Return exp(x) to 14 digits for x <= 0. `x` is clipped at -700 to avoid slow denormals."""
    x = maximum(x, broadcast(-700.0))
    rounded = x * broadcast(1 / math.log(2.0)) + broadcast(_ROUNDER)
    remainder = x - (rounded - broadcast(_ROUNDER)) * broadcast(math.log(2.0))
    series = broadcast(_LEADING_TERM)
    for coefficient in _EXP_SERIES:
        series = series * remainder + broadcast(coefficient)
    return series * _compute_power_of_two(rounded)


@intrinsic
def where_below(_: Any, left: Any, right: Any, value: Any) -> Any:
    """Return `value` in the elements where `left < right`, and zero elsewhere."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        below = builder.fcmp_ordered("<", *arguments[:2])
        return builder.select(below, arguments[2], value.vector(None))

    return value(left, right, value), generate_ir


@intrinsic
def sum_elements(_: Any, values: Any) -> Any:
    """Return the sum of the elements of a SIMD vector."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (vector,) = arguments
        size = WIDTH
        while size := size // 2:
            index_type = ir.VectorType(ir.IntType(32), size)
            halves = [index_type(list(range(start, start + size))) for start in (0, size)]
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, h) for h in halves))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return values.dtype(values), generate_ir
