"""A vector of float64 for numba, with an element for each of several particles.

LLVM does not vectorise interpolation by itself. These are its portable vector
instructions, so they become AVX, AVX-512, NEON or VSX, and round as the scalar ones do.
`+`, `-`, `*`, `fma` and `floor` take vectors and numbers alike, so arithmetic is written once.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from insitu_tune.advection.backend.jit import INLINE
from insitu_tune.advection.backend.scalars import call_llvm, floor, fma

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


@intrinsic  # type: ignore[untyped-decorator]
def _as_vector(_typing: Any, kind: Any) -> Any:
    """Return a vector as it is, and a number in every element."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        if kind == VECTOR:
            return values[0]
        first = builder.insert_element(ir.Constant(_VECTOR, None), values[0], _INT(0))
        return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INT, WIDTH), None))

    return VECTOR(VECTOR if kind == VECTOR else types.float64), generate


def _extend(function: Any, arity: int, build: Callable[..., Any]) -> None:
    """Compile `function` as `build(builder, *vectors)` wherever an argument is a vector."""
    apply, v = _instruction(VECTOR(*[VECTOR] * arity))(build), _as_vector
    by_arity: list[Callable[..., Any]] = [
        lambda a: apply(a),
        lambda a, b: apply(v(a), v(b)),
        lambda a, b, c: apply(v(a), v(b), v(c)),
    ]
    choose = overload(function, strict=False, jit_options=INLINE)
    choose(lambda *given: by_arity[arity - 1] if VECTOR in given else None)


_extend(operator.add, 2, lambda builder, a, b: builder.fadd(a, b))
_extend(operator.sub, 2, lambda builder, a, b: builder.fsub(a, b))
_extend(operator.mul, 2, lambda builder, a, b: builder.fmul(a, b))
_extend(fma, 3, lambda builder, *values: call_llvm(builder, f"llvm.fma.v{WIDTH}f64", values))
_extend(floor, 1, lambda builder, *values: call_llvm(builder, f"llvm.floor.v{WIDTH}f64", values))
