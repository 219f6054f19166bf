"""A vector of float64 for numba, with an element for each of several particles.

LLVM does not vectorise interpolation by itself. These are its portable vector
instructions, so they become AVX, AVX-512, NEON or VSX, and round as the scalar ones do.
`+`, `-`, `*`, `/`, `fma` and `floor` take vectors and numbers alike, so arithmetic is written once.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from insitu_tune.advection.backend.scalars import define, floor, fma, llvm_intrinsic

WIDTH = 8  # LLVM splits it into as many registers as the processor needs

_INT, _BIT = ir.IntType(32), ir.IntType(1)
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_ZERO = ir.Constant(_VECTOR, None)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="insitu_tune.vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


VECTOR = _VectorType()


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


def read_packed_edge(start: int, end: int) -> Any:
    """Return the three adjacent float32 at one address, and then their changes to another's."""


def count(bits: int) -> Any:
    """Return how many bits are set."""


def prefetch(address: int) -> None:
    """Start to load an address into the cache."""


def outside(low: Any, values: Any, high: Any) -> Any:
    """Return a bit for each element that is NaN, or not in `low <= value < high`."""


def zeros(values: Any) -> Any:
    """Return a bit for each element that is zero."""


def where(bits: int, chosen: Any, others: Any) -> Any:
    """Return the elements of `chosen` whose bits are set, and else those of `others`."""


def _where(builder: Any, bits: Any, chosen: Any, others: Any) -> Any:
    flags = builder.trunc(bits, ir.IntType(WIDTH))
    choose = partial(ir.IRBuilder.select, cond=builder.bitcast(flags, ir.VectorType(_BIT, WIDTH)))
    return _on_vectors(lambda _, a, b: choose(builder, lhs=a, rhs=b), builder, chosen, others)


def _read_packed_edge(builder: Any, *addresses: Any) -> Any:
    narrow, wide = ir.VectorType(ir.FloatType(), 3), ir.VectorType(ir.DoubleType(), 3)
    start, end = (
        builder.fpext(builder.load(builder.inttoptr(address, narrow.as_pointer()), align=1), wide)
        for address in addresses
    )
    both = start, builder.fsub(end, start)
    numbers = [builder.extract_element(vector, _INT(n)) for vector in both for n in range(3)]
    return cgutils.pack_array(builder, numbers)


def _prefetch(builder: Any, address: Any) -> None:
    pointer = builder.inttoptr(address, cgutils.voidptr_t)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [pointer, _INT(0), _INT(3), _INT(1)])  # read, keep close, data


def _outside(builder: Any, low: Any, values: Any, high: Any) -> Any:
    below = builder.fcmp_unordered("<", values, low)
    return _bits(builder, builder.or_(below, builder.fcmp_unordered(">=", values, high)))


def _bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(WIDTH)), ir.IntType(64))


def _on_vectors(build: Callable[..., Any], builder: Any, *values: Any) -> Any:
    """Call `build`, with each number put in every element of a vector."""

    def splat(number: Any) -> Any:
        first = builder.insert_element(_ZERO, number, _INT(0))
        return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INT, WIDTH), None))

    return build(builder, *(each if each.type == _VECTOR else splat(each) for each in values))


define(prefetch, types.none, _prefetch, lambda _: True)
define(read_packed_edge, types.UniTuple(types.float64, 6), _read_packed_edge, lambda *_: True)
define(count, types.int64, ir.IRBuilder.ctpop, lambda _: True)
define(where, VECTOR, _where, lambda *_: True)
for _function, _result, _build in (
    (operator.add, VECTOR, ir.IRBuilder.fadd),
    (operator.sub, VECTOR, ir.IRBuilder.fsub),
    (operator.mul, VECTOR, ir.IRBuilder.fmul),
    (operator.truediv, VECTOR, ir.IRBuilder.fdiv),
    (fma, VECTOR, llvm_intrinsic(f"llvm.fma.v{WIDTH}f64")),
    (floor, VECTOR, llvm_intrinsic(f"llvm.floor.v{WIDTH}f64")),
    (outside, types.int64, _outside),
    (zeros, types.int64, lambda builder, v: _bits(builder, builder.fcmp_ordered("==", v, _ZERO))),
):
    define(_function, _result, partial(_on_vectors, _build), lambda *given: VECTOR in given)
