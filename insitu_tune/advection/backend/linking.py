"""Compile a large function once, for all the compiled code that calls it.

numba copies a `called` function into each of its callers, and optimises it again there.
"""

from collections.abc import Callable
from typing import Any, cast

import llvmlite.binding as llvm
from numba.core import cgutils, types
from numba.extending import intrinsic

from insitu_tune.advection.backend.jit import EntryPoint, Function, numba_type


class _Exported(EntryPoint):
    """An entry point whose code, once compiled, has a symbol in this process."""

    def __init__(self, function: Callable[..., Any], result: Any, *argument_types: Any) -> None:
        super().__init__(function, *argument_types)
        self.symbol, self.type = f"insitu_tune{function.__name__}", result(*self._signature)

    def _build(self, cached: bool) -> Callable[..., Any]:
        made = self._dispatcher(self.type, cached).overloads[self._signature]
        llvm.add_symbol(self.symbol, made.library.get_pointer_to_function(made.fndesc.mangled_name))
        self._code = made
        return cast(Callable[..., Any], made.entry_point)


def linked(
    result: Any, *argument_types: Any, among: list[EntryPoint]
) -> Callable[[Function], Function]:
    """Let compiled code call a function by name. All of `among` must be compiled before any caller.

    A caller that comes from the cache first would find no such name, and end the process.
    """

    def decorate(function: Function) -> Function:
        among.append(target := _Exported(function, numba_type(result), *argument_types))
        returns, takes = target.type.return_type, target.type.args

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            given = zip(
                cgutils.unpack_tuple(builder, values[0]), signature.args[0], takes, strict=True
            )
            arguments = [context.cast(builder, *each) for each in given]
            kind = context.call_conv.get_function_type(returns, takes)
            callee = cgutils.get_or_insert_function(builder.module, kind, target.symbol)
            return context.call_conv.call_function(builder, callee, returns, takes, arguments)[1]

        def typed(_typing: Any, *values: Any) -> Any:
            return returns(types.StarArgTuple.from_types(values)), generate

        return cast(Function, intrinsic(typed))

    return decorate
