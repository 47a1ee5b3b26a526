"""A Numba type for `WIDTH` floats held in vector registers.

Numba vectorises only innermost loops, and a distance sums over an outer one. With this type a
compiled function contains explicit vector code, and LLVM maps it to whatever the processor has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

WIDTH = 32
ALL_LANES = 2**WIDTH - 1

# Callers leave out an intrinsic's first argument, which its type stub does not know.
intrinsic: Any = extending.intrinsic


def make_aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Return zeros aligned to 64 bytes, so that no vector load spans two cache lines."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + size].view(dtype).reshape(shape)


class _Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.vector = ir.VectorType(
            ir.DoubleType() if dtype == types.float64 else ir.FloatType(), WIDTH
        )
        super().__init__(f"Lanes({dtype})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Vector) -> None:
        super().__init__(manager, lanes, lanes.vector)


def _get_vector_pointer(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(
        builder.gep(data, [start]), _Vector(array_type.dtype).vector.as_pointer()
    )


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """Load the vector at the flat index `start` of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, array, *arguments), align=4)

    return _Vector(array.dtype)(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Store a vector at the flat index `start` of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(
            arguments[2], _get_vector_pointer(context, builder, array, *arguments[:2]), align=4
        )

    return types.void(array, types.intp, lanes), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the cache. An index out of bounds has no effect."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, arguments[1:]), cgutils.voidptr_t)
        operands = [address, *map(cgutils.int32_t, (0, 3, 1))]  # a read, all levels, of data
        function_type = ir.FunctionType(ir.VoidType(), [it.type for it in operands])
        builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0"),
            operands,
        )

    return types.void(array, types.uint64), generate


@intrinsic
def broadcast(_: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""
    lanes = _Vector(value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(lanes.vector(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))

    return lanes(value), generate


def _make_unary_intrinsic(instruction: str) -> Any:
    @intrinsic
    def operation(_: Any, lanes: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            function_type = ir.FunctionType(lanes.vector, [lanes.vector])
            name = f"llvm.{instruction}.v{WIDTH}f{lanes.dtype.bitwidth}"
            return builder.call(
                cgutils.get_or_insert_function(builder.module, function_type, name), arguments
            )

        return lanes(lanes), generate

    return operation


absolute = _make_unary_intrinsic("fabs")
sqrt = _make_unary_intrinsic("sqrt")


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, arguments: builder.ctpop(*arguments)


@intrinsic
def find_lowest_bit(_: Any, mask: Any) -> Any:
    """Return the index of the lowest set bit of a non-zero mask."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), generate


def _make_binary_intrinsic(emit: Callable[..., Any], result: Any = None) -> Any:
    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        signature = (result or left)(left, right)
        return signature, lambda _, builder, __, arguments: emit(builder, *arguments)

    return operation


def _pack_bits(builder: Any, comparison: Any) -> Any:
    return builder.zext(builder.bitcast(comparison, ir.IntType(WIDTH)), ir.IntType(64))


minimum = _make_binary_intrinsic(lambda code, a, b: code.select(code.fcmp_ordered("<", a, b), a, b))
maximum = _make_binary_intrinsic(lambda code, a, b: code.select(code.fcmp_ordered(">", a, b), a, b))
#: A bit for each lane in which the first is at most the second.
compare_less_equal = _make_binary_intrinsic(
    lambda code, a, b: _pack_bits(code, code.fcmp_ordered("<=", a, b)), types.int64
)


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    @extending.type_callable(function)
    def make_typer(_: Any) -> Any:
        return lambda left, right: left if isinstance(left, _Vector) and left == right else None

    @extending.lower_builtin(function, _Vector, _Vector)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=["contract"])


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
