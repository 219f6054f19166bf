"""A vector of float64 for numba, with an element for each of several particles.

LLVM does not vectorise interpolation by itself. These are its portable vector
instructions, so they become AVX, AVX-512, NEON or VSX, and round as the scalar ones do.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from insitu_tune.advection.kernels.scalars import call_llvm

WIDTH = 8  # LLVM splits it into as many registers as the processor needs

_INT = ir.IntType(32)
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="insitu_tune.vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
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


def _pointer(context: Any, builder: Any, kind: Any, table: Any, row: Any, column: Any) -> Any:
    array = context.make_array(kind)(context, builder, table)
    first = cgutils.get_item_pointer(context, builder, kind, array, [row, column])
    return builder.bitcast(first, _VECTOR.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def load(_typing: Any, table: Any, row: Any, column: Any) -> Any:
    """Return `table[row, column : column + WIDTH]`."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, table, *values), align=8)

    return VECTOR(table, types.int64, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def store(_typing: Any, table: Any, row: Any, column: Any, vector: Any) -> Any:
    """Set `table[row, column : column + WIDTH]`."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        builder.store(values[3], _pointer(context, builder, table, *values[:3]), align=8)
        return context.get_dummy_value()

    return types.none(table, types.int64, types.int64, VECTOR), generate


@_instruction(types.none(types.int64))
def prefetch(builder: Any, address: Any) -> None:
    pointer = builder.inttoptr(address, cgutils.voidptr_t)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [pointer, _INT(0), _INT(3), _INT(1)])  # read, keep close, data


@_instruction(VECTOR(types.float64))
def splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.Constant(_VECTOR, None), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INT, WIDTH), None))


@_instruction(VECTOR(VECTOR, VECTOR, VECTOR))
def fma(builder: Any, *values: Any) -> Any:
    return call_llvm(builder, f"llvm.fma.v{WIDTH}f64", values)


@_instruction(VECTOR(VECTOR))
def floor(builder: Any, values: Any) -> Any:
    return call_llvm(builder, f"llvm.floor.v{WIDTH}f64", [values])


def _bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(WIDTH)), ir.IntType(64))


@_instruction(types.int64(VECTOR, VECTOR, VECTOR))
def outside(builder: Any, low: Any, values: Any, high: Any) -> Any:
    """Return a bit for each element that is NaN, or not in `low <= value < high`."""
    below = builder.fcmp_unordered("<", values, low)
    return _bits(builder, builder.or_(below, builder.fcmp_unordered(">=", values, high)))


@_instruction(types.int64(VECTOR))
def zeros(builder: Any, values: Any) -> Any:
    """Return a bit for each element that is zero."""
    return _bits(builder, builder.fcmp_ordered("==", values, ir.Constant(_VECTOR, None)))


def _define_operator(symbol: Any, opcode: str) -> None:
    apply = _instruction(VECTOR(VECTOR, VECTOR))(lambda b, *values: getattr(b, opcode)(*values))

    @overload(symbol, jit_options={"forceinline": True})
    def _on_vectors(a, b):  # type: ignore[no-untyped-def]  # numba compares annotations
        return (lambda a, b: apply(a, b)) if a == b == VECTOR else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
