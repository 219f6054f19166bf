"""A vector of four float64 for numba, holding x, y, z and a spare.

LLVM does not vectorise interpolation by itself. These are its portable vector
instructions, so they become AVX, NEON or VSX, and round as the scalar ones do.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from insitu_tune.advection.kernels.scalars import call_llvm

_INT = ir.IntType(32)
_VECTOR = ir.VectorType(ir.DoubleType(), 4)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="insitu_tune.vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


VECTOR = _VectorType()


def _instruction(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a numba intrinsic of `build(builder, *values)`."""

    def decorate(build: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            return build(builder, *values) or context.get_dummy_value()

        typed = signature, generate
        by_arity: list[Callable[..., Any]] = [
            lambda _typing, a: typed,
            lambda _typing, a, b: typed,
            lambda _typing, a, b, c: typed,
        ]
        return intrinsic(by_arity[len(signature.args) - 1])

    return decorate


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, 4), order))


def _all(builder: Any, flags: Any) -> Any:
    bits = builder.bitcast(flags, ir.IntType(4))
    return builder.icmp_unsigned("==", bits, ir.IntType(4)(15))


def _row(context: Any, builder: Any, kind: Any, array: Any, row: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [row])


@intrinsic
def load(_typing: Any, array: Any, row: Any) -> Any:
    """Read a row of a C-contiguous float64 array with four columns."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.load(_row(context, builder, array, *values), align=8)

    return VECTOR(array, types.int64), generate


@intrinsic
def store(_typing: Any, array: Any, row: Any, vector: Any) -> Any:
    """Write a row of such an array."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        builder.store(values[2], _row(context, builder, array, *values[:2]), align=8)
        return context.get_dummy_value()

    return types.none(array, types.int64, VECTOR), generate


def _read_three(builder: Any, address: Any, element: Any) -> Any:
    # Four would read past the end of the caller's array.
    kind = ir.VectorType(element, 3)
    three = builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)
    return _shuffle(builder, three, ir.Constant(kind, None), [0, 1, 2, 3])


@_instruction(VECTOR(types.int64))
def read_three_float32(builder: Any, address: Any) -> Any:
    return builder.fpext(_read_three(builder, address, ir.FloatType()), _VECTOR)


@_instruction(VECTOR(types.int64))
def read_three_float64(builder: Any, address: Any) -> Any:
    return _read_three(builder, address, ir.DoubleType())


@_instruction(types.none(types.int64))
def prefetch(builder: Any, address: Any) -> None:
    pointer = builder.inttoptr(address, cgutils.voidptr_t)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [pointer, _INT(0), _INT(3), _INT(1)])  # read, keep close, data


@_instruction(VECTOR(types.float64, types.float64, types.float64))
def vector(builder: Any, *xyz: Any) -> Any:
    result = ir.Constant(_VECTOR, None)
    for index, value in enumerate(xyz):
        result = builder.insert_element(result, value, _INT(index))
    return result


@_instruction(VECTOR(types.float64))
def splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.Constant(_VECTOR, None), value, _INT(0))
    return _shuffle(builder, first, first, [0, 0, 0, 0])


@_instruction(types.float64(VECTOR, types.int32))
def element(builder: Any, values: Any, index: Any) -> Any:
    return builder.extract_element(values, index)


@_instruction(VECTOR(VECTOR, VECTOR, VECTOR))
def fma(builder: Any, *values: Any) -> Any:
    return call_llvm(builder, "llvm.fma.v4f64", values)


@_instruction(VECTOR(VECTOR))
def floor(builder: Any, values: Any) -> Any:
    return call_llvm(builder, "llvm.floor.v4f64", [values])


@_instruction(types.boolean(VECTOR, VECTOR, VECTOR))
def between(builder: Any, low: Any, values: Any, high: Any) -> Any:
    """Whether `low <= values < high` in every element; false for NaN."""
    above, below = builder.fcmp_ordered("<=", low, values), builder.fcmp_ordered("<", values, high)
    return _all(builder, builder.and_(above, below))


@_instruction(types.boolean(VECTOR))
def is_zero(builder: Any, values: Any) -> Any:
    return _all(builder, builder.fcmp_ordered("==", values, ir.Constant(_VECTOR, None)))


def _define_operator(symbol: Any, opcode: str) -> None:
    apply = _instruction(VECTOR(VECTOR, VECTOR))(lambda b, *values: getattr(b, opcode)(*values))

    @overload(symbol, jit_options={"forceinline": True})
    def _on_vectors(a, b):  # type: ignore[no-untyped-def]  # numba compares annotations
        return (lambda a, b: apply(a, b)) if a == b == VECTOR else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
