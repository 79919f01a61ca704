"""Telling users' functions apart by everything that Numba would freeze into their compiled code."""

from collections.abc import Hashable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_LARGEST_FROZEN_ARRAY = 10**6  # bytes; Numba compiles in the address of a larger or a strided one, not its values


def _names(code: CodeType) -> tuple[str, ...]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant))
    return (*code.co_names, *inner)


def fingerprint(value: Any, names: tuple[str, ...] = (), within: tuple[int, ...] = ()) -> Hashable:
    """Equal for two functions only if their code, and all that it captures or reads, is the same now."""
    if isinstance(value, float | complex):
        return type(value), repr(value)  # 0.0 == -0.0, and NaN != NaN
    if isinstance(value, np.ndarray) and (value.nbytes > _LARGEST_FROZEN_ARRAY or not value.flags.forc):
        return value.dtype, value.shape, value.strides, value.ctypes.data
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, tuple):
        return type(value), *(fingerprint(item, names, within) for item in value)
    if id(value) in within:
        return within.index(id(value))
    if isinstance(value, FunctionType):
        names, within = _names(value.__code__), (*within, id(value))
        captured = tuple(cell.cell_contents for cell in value.__closure__ or ())
        return (
            value.__code__,
            fingerprint((captured, value.__defaults__), names, within),
            _read(value.__globals__, names, within),
        )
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
