"""The few operations on numbers that numba lacks."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def call_llvm(builder: Any, name: str, arguments: Any) -> Any:
    """Call an LLVM intrinsic whose result has the type of its arguments."""
    kind = ir.FunctionType(arguments[0].type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def fma(_typing: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c`, rounded once. Spelt out, it is fused everywhere or nowhere."""
    signature = types.float64(types.float64, types.float64, types.float64)
    return signature, lambda _c, builder, _s, args: call_llvm(builder, "llvm.fma.f64", args)


@intrinsic
def floor(_typing: Any, value: Any) -> Any:
    """Round down to a float, which unlike an int cannot overflow."""
    signature = types.float64(types.float64)
    return signature, lambda _c, builder, _s, args: call_llvm(builder, "llvm.floor.f64", args)


def _reader(kind: Any) -> Any:
    @intrinsic
    def read(_typing: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            pointer = builder.inttoptr(args[0], context.get_value_type(kind).as_pointer())
            return context.cast(builder, builder.load(pointer, align=1), kind, types.float64)

        return types.float64(types.int64), generate

    return read


read_float32 = _reader(types.float32)
read_float64 = _reader(types.float64)
