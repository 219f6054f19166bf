"""The few operations on numbers that numba lacks.

Each is written twice: in Python, which numba's CUDA simulator runs, and as LLVM code.
"""

import ctypes
import math
from collections.abc import Callable
from ctypes.util import find_library
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload


def fma(a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c`, rounded once. Spelt out, it is fused on every processor."""
    return float(_libm_fma()(a, b, c))


def floor(value: Any) -> Any:
    """Round down to a float, which unlike an int cannot overflow."""
    return float(math.floor(value)) if math.isfinite(value) else value


def read_float32(address: int) -> float:
    return ctypes.c_float.from_address(int(address)).value


def read_float64(address: int) -> float:
    return ctypes.c_double.from_address(int(address)).value


@cache
def _libm_fma() -> Any:
    # PYFUNCTYPE keeps the GIL, which the simulator's spinning main thread would take for long.
    return ctypes.PYFUNCTYPE(*[ctypes.c_double] * 4)(("fma", ctypes.CDLL(find_library("m"))))


def call_llvm(builder: Any, name: str, arguments: Any) -> Any:
    """Call an LLVM intrinsic whose result has the type of its arguments."""
    kind = ir.FunctionType(arguments[0].type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _read(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()))


def _define(function: Any, arguments: list[Any], build: Callable[..., Any]) -> None:
    """Compile calls of `function` as `build(builder, *values)`, which gives a float64."""

    @intrinsic  # type: ignore[untyped-decorator]
    def instruction(_typing: Any, values: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, packed: Any) -> Any:
            return build(builder, *cgutils.unpack_tuple(builder, packed[0]))

        return types.float64(types.Tuple(arguments)), generate

    def implement(*given: Any) -> Any:
        are_numbers = all(isinstance(kind, types.Number) for kind in given)  # not `simd`'s vectors
        return (lambda *values: instruction(values)) if are_numbers else None

    overload(function, strict=False, jit_options={"forceinline": True})(implement)


_define(fma, [types.float64] * 3, lambda b, *values: call_llvm(b, "llvm.fma.f64", values))
_define(floor, [types.float64], lambda b, *values: call_llvm(b, "llvm.floor.f64", values))
_define(
    read_float32, [types.int64], lambda b, a: b.fpext(_read(b, a, ir.FloatType()), ir.DoubleType())
)
_define(read_float64, [types.int64], lambda b, a: _read(b, a, ir.DoubleType()))
