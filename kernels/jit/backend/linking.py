"""This package's own Python functions, compiled by Numba into parcels."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import register_jitable

from kernels.jit import store
from kernels.jit.backend import TOOLCHAIN, Parcel, _parcel, codegen, object_code_in
from kernels.targets import GENERIC


class _LinkedOnly(JITCodeLibrary):
    """Code that runs only as part of its callers. Numba would optimise and compile it again at each level of calls."""

    codegen = property(lambda self: self)

    def set_env(self, *_: Any) -> None:
        pass

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _LinkingCompiler(Compiler):
    def __init__(self, typing: Any, context: Any, _: Any, *rest: Any) -> None:
        super().__init__(typing, context, _LinkedOnly(context.codegen(), "linked"), *rest)


@cache
def _let_numba_call(function: Callable[..., Any]) -> None:
    register_jitable(error_model="numpy", pipeline_class=_LinkingCompiler)(function)


def parcel_of_function(function: Callable[..., Any], helpers: Iterable[Callable[..., Any]], signature: Any) -> Parcel:
    """A function of this package, which calls `helpers`, as a C function: from disk or compiled. If it raises, 0."""
    name = "function_" + store.key_for(__name__, repr((function.__name__, codegen().magic_tuple(), TOOLCHAIN)))
    if not (stored := store.read(name)):
        for helper in helpers:
            _let_numba_call(helper)
        own = {"forceinline": False, "fastmath": False}  # or Numba takes those of the function that it is compiling
        compiled = numba.cfunc(signature, error_model="numpy", **own)(function)
        stored = compiled.native_name, object_code_in(compiled._library.serialize_using_object_code())
        store.write(name, stored)
    return _parcel(name, GENERIC.name, *stored)
