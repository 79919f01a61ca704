"""What users' functions refer to, which Numba would freeze into their compiled code."""

import sys
from collections.abc import Collection, Hashable
from contextlib import suppress
from functools import cache
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.extending import is_jitted

_LARGEST_FROZEN_ARRAY = 10**6  # bytes; Numba compiles in the address of a larger or a strided one, not its values
_NEVER_LEAD = {"numba", "numpy", "kernels", *sys.stdlib_module_names}
_FLOATS, _ARRAYS = (float, complex), (np.ndarray, np.generic)


@cache
def names_in(code: CodeType) -> tuple[str, ...]:
    """The global and attribute names that `code`, and any code inside it, uses."""
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in names_in(constant))
    return (*code.co_names, *inner)


def _is_from(module: object, packages: Collection[str]) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in packages


def leads_to(function: Any, wanted: Collection[Any]) -> bool:
    """Whether `function` names one of `wanted`, or names a function that does, at any depth.

    It is asked about everything that Numba compiles, so it runs no code of the objects that it meets.
    """
    pending: list[tuple[Any, tuple[str, ...]]] = [(function, ())]
    seen = set()
    while pending:
        value, names = pending.pop()
        if _is_from(type(value).__module__, {"numba"}) and is_jitted(value):
            value = value.py_func
        if any(value is each for each in wanted):
            return True
        if type(value) is FunctionType and not _is_from(value.__module__, _NEVER_LEAD):
            names, namespace, cells = names_in(value.__code__), value.__globals__, value.__closure__ or ()
        elif issubclass(type(value), ModuleType):
            namespace, cells = object.__getattribute__(value, "__dict__"), ()
        else:
            continue
        if (id(value), names) not in seen:
            seen.add((id(value), names))
            pending += [(namespace[name], names) for name in names if name in namespace]
            for cell in cells:
                with suppress(ValueError):  # one that is not yet filled
                    pending.append((cell.cell_contents, names))
    return False


def fingerprint(value: Any, names: tuple[str, ...] = (), within: tuple[int, ...] = ()) -> Any:
    """Equal for two functions only if their code, and all that it captures or reads, is the same now."""
    if id(value) in within:
        return within.index(id(value))
    if type(value) is FunctionType:
        code, namespace = value.__code__, value.__globals__
        names = names_in(code)
        if not (value.__closure__ or value.__defaults__) and namespace.keys().isdisjoint(names):
            return code
        captured, within = [cell.cell_contents for cell in value.__closure__ or ()], (*within, id(value))
        return code, fingerprint((*captured, value.__defaults__), names, within), _read(namespace, names, within)
    if type(value) is BuiltinFunctionType:
        return value
    if isinstance(value, np.ndarray) and (value.nbytes > _LARGEST_FROZEN_ARRAY or not value.flags.forc):
        return value.dtype, value.shape, value.strides, value.ctypes.data
    if isinstance(value, _ARRAYS):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, _FLOATS):
        return type(value), repr(complex(value))  # 0.0 == -0.0, and NaN != NaN
    if isinstance(value, tuple):
        return type(value), *[fingerprint(item, names, within) for item in value]
    if isinstance(value, ModuleType):
        # A library's functions are not rebound, and following them would walk the whole library.
        constants = {name: found for name in names if not isinstance(found := vars(value).get(name), FunctionType)}
        return (
            value,
            tuple(vars(value).get(name) for name in names if name not in constants),
            _read(constants, names, (*within, id(value))),
        )
    return type(value), value if isinstance(value, Hashable) else id(value)


def _read(namespace: dict[str, Any], names: tuple[str, ...], within: tuple[int, ...]) -> Hashable:
    return tuple((name, fingerprint(namespace[name], names, within)) for name in names if name in namespace)
