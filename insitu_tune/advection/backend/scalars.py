"""The few operations on numbers that numba lacks.

Each is written twice: in Python, which numba's CUDA simulator runs, and as LLVM code.
"""

import ctypes
import math
from collections.abc import Callable
from ctypes.util import find_library
from functools import cache, partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from insitu_tune.advection.backend.jit import INLINE


def fma(a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c`, rounded once. Spelt out, it is fused on every processor."""
    return float(_libm_fma()(a, b, c))


def floor(value: Any) -> Any:
    """Round down to a float, which unlike an int cannot overflow."""
    return float(math.floor(value)) if math.isfinite(value) else value


def as_index(value: Any) -> int:
    """Widen an integer to 64 bits. In compiled code, `int` would leave it as narrow as it is."""
    return int(value)


overload(as_index, jit_options=INLINE)(lambda value: lambda value: types.int64(value))


def read_float32(address: int) -> float:
    return ctypes.c_float.from_address(int(address)).value


def read_float64(address: int) -> float:
    return ctypes.c_double.from_address(int(address)).value


def write_float32(address: int, value: float) -> None:
    ctypes.c_float.from_address(int(address)).value = value


def write_float64(address: int, value: float) -> None:
    ctypes.c_double.from_address(int(address)).value = value


@cache
def _libm_fma() -> Any:
    # PYFUNCTYPE keeps the GIL, which the simulator's spinning main thread would take for long.
    return ctypes.PYFUNCTYPE(*[ctypes.c_double] * 4)(("fma", ctypes.CDLL(find_library("m"))))


def define(
    function: Any, result: Any, build: Callable[..., Any], takes: Callable[..., bool]
) -> None:
    """Compile calls of `function` as `build(builder, *values)`, if it `takes` their types."""

    @intrinsic  # type: ignore[untyped-decorator]
    def instruction(_typing: Any, values: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, packed: Any) -> Any:
            made = build(builder, *cgutils.unpack_tuple(builder, packed[0]))
            return made or context.get_dummy_value()

        return result(values), generate

    by_arity: list[Callable[..., Any]] = [  # numba cannot pass an operator's operands as *values
        lambda a: instruction((a,)),
        lambda a, b: instruction((a, b)),
        lambda a, b, c: instruction((a, b, c)),
    ]
    choose = overload(function, strict=False, jit_options=INLINE)
    choose(lambda *given: by_arity[len(given) - 1] if takes(*given) else None)


def llvm_intrinsic(name: str) -> Callable[..., Any]:
    """Return the `build` of an LLVM intrinsic whose result has the type of its arguments."""

    def build(builder: Any, *values: Any) -> Any:
        kind = ir.FunctionType(values[0].type, [value.type for value in values])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)

    return build


def _read(kind: Any, builder: Any, address: Any) -> Any:
    return builder.fpext(
        builder.load(builder.inttoptr(address, kind.as_pointer())), ir.DoubleType()
    )


def _write(kind: Any, builder: Any, address: Any, value: Any) -> None:
    builder.store(builder.fptrunc(value, kind), builder.inttoptr(address, kind.as_pointer()))


for _writer, _kind in ((write_float32, ir.FloatType()), (write_float64, ir.DoubleType())):
    define(
        _writer,
        types.none,
        partial(_write, _kind),
        lambda *given: given == (types.int64, types.float64),
    )

for _function, _build, _argument in (
    (fma, llvm_intrinsic("llvm.fma.f64"), types.float64),
    (floor, llvm_intrinsic("llvm.floor.f64"), types.float64),
    (read_float32, partial(_read, ir.FloatType()), types.int64),
    (read_float64, partial(_read, ir.DoubleType()), types.int64),
):
    define(_function, types.float64, _build, lambda *given, only=_argument: set(given) == {only})
