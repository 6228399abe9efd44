"""A SIMD vector type of sixteen float32 lanes, for numba kernels.

numba vectorizes only the innermost loop, and keeps its accumulators in memory. With explicit
vectors the fuzzy fitness keeps them in registers, and runs about three times as fast. Every
operation has IEEE 754 rounding, so results do not depend on the processor's native vector width.
These intrinsics can be called only from compiled code, and none checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANE_COUNT = 16

# Callers omit the first argument, the typing context, which numba's annotations do not express.
_intrinsic: Callable[[Any], Callable[..., Any]] = intrinsic

_LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)


class _LanesType(types.Type):
    pass


_lanes = _LanesType("lanes")
register_model(_LanesType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _LLVM_VECTOR)
)


def _overload_operator(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    """Implement the binary operator `function` for two vectors, by the IR instruction `emit`."""
    type_callable(function)(lambda _: lambda a, b: _lanes if a == b == _lanes else None)
    lower_builtin(function, _lanes, _lanes)(lambda _, builder, __, args: emit(builder, *args))


_overload_operator(operator.add, ir.IRBuilder.fadd)
_overload_operator(operator.sub, ir.IRBuilder.fsub)
_overload_operator(operator.mul, ir.IRBuilder.fmul)
_overload_operator(operator.truediv, ir.IRBuilder.fdiv)


def _emit_vector_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array_type = signature.args[0]
    if array_type.dtype != types.float32 or array_type.layout != "C":
        raise TypeError(f"`array` must be C-contiguous float32, not {array_type}")
    data = context.make_array(array_type)(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _LLVM_VECTOR.as_pointer())


@_intrinsic
def load_lanes(_: Any, array: Any, start: Any) -> Any:
    """Return ``array.flat[start : start + LANE_COUNT]`` of a contiguous float32 `array`."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_vector_pointer(context, builder, signature, args), align=4)

    return _lanes(array, types.intp), emit_ir


@_intrinsic
def store_lanes(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """Write `vector` to ``array.flat[start : start + LANE_COUNT]``."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _emit_vector_pointer(context, builder, signature, args), align=4)

    return types.void(array, types.intp, _lanes), emit_ir


@_intrinsic
def fill_lanes(_: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = builder.insert_element(_LLVM_VECTOR(None), args[0], ir.IntType(32)(0))
        zero_indices = ir.VectorType(ir.IntType(32), LANE_COUNT)(None)
        return builder.shuffle_vector(vector, vector, zero_indices)

    return _lanes(types.float32), emit_ir


@_intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return the fused ``a * b + c``, which is rounded once."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(_LLVM_VECTOR, [_LLVM_VECTOR] * 3)
        name = f"llvm.fma.v{LANE_COUNT}f32"
        return builder.call(get_or_insert_function(builder.module, function_type, name), args)

    return _lanes(_lanes, _lanes, _lanes), emit_ir


@_intrinsic
def clamp_lanes(_: Any, vector: Any, minimum: Any) -> Any:
    """Return the lane-wise maximum of `vector` and `minimum`. NaN in `vector` propagates."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args), args[1], args[0])

    return _lanes(_lanes, _lanes), emit_ir


@_intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """Return the pairwise sum of the lanes of `vector`, whose rounding is the same on any CPU."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = args[0]
        size = LANE_COUNT
        while size := size // 2:
            index_type = ir.VectorType(ir.IntType(32), size)
            low = builder.shuffle_vector(total, total, index_type(list(range(size))))
            high = builder.shuffle_vector(total, total, index_type(list(range(size, 2 * size))))
            total = builder.fadd(low, high)
        return builder.extract_element(total, ir.IntType(32)(0))

    return types.float32(_lanes), emit_ir
