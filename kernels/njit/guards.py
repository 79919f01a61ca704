"""Checks that are added to a user's function, for two faults that Numba would let pass in silence.

Once a function has been compiled for a plain array, Numba passes it masked and byte-swapped ones as if they were
plain. And it drops an exception that is raised on one of the worker threads of a parallel loop.
"""

import copy
from functools import cache, partial
from typing import Any

from numba import types
from numba.extending import intrinsic

from kernels.elements import INT64
from kernels.jit import backend
from kernels.jit.cpython import ArrayObject, has_base_named, type_of
from kernels.jit.intrinsics import lowered, process_words
from kernels.vector import Value, Var, atomics, when
from kernels.vector.context import builder

_LOST_COUNT, _ARRAY_TYPE = range(2)  # in `backend.process`


class LostError(Exception):
    """Making one raises the error that was last given to `keep` instead."""

    _kept: Exception

    def __init__(self) -> None:
        raise copy.copy(self._kept)

    @classmethod
    def keep(cls, error: Exception) -> None:
        """Have the parallel functions that are running raise `error`, which Numba is about to drop."""
        cls._kept = copy.copy(error)  # without its traceback, which holds arrays
        backend.process[_LOST_COUNT] += 1


def _emit_check(name: str, context: Any, argument: tuple[Any, Any]) -> None:
    type_, value = argument
    if isinstance(type_, types.BaseTuple):
        for index, item in enumerate(type_):
            _emit_check(name, context, (item, builder().extract_value(value, index)))
    if not isinstance(type_, types.Array):
        return
    origin = Value(backend.array_origin(context, type_, value), INT64)
    with when(origin != 0):
        is_array = Var(type_of(origin) == process_words()[_ARRAY_TYPE])
        with when(~is_array.value, likely=False):
            with when(has_base_named(type_of(origin), "MaskedArray")):
                backend.raise_error(context, TypeError, f"{name} is a masked array; pass {name}.filled(np.nan)")
            is_array.value = has_base_named(type_of(origin), "numpy.ndarray")
        with when(is_array.value), when(ArrayObject(origin).is_swapped, likely=False):
            advice = f"pass {name}.astype({name}.dtype.newbyteorder())"
            backend.raise_error(context, TypeError, f"{name} is byte-swapped, which Numba cannot read; {advice}")


@cache
def check(name: str) -> Any:
    """An intrinsic that refuses the argument `name` if it is, or holds, an array that Numba has mistaken."""
    return intrinsic(lambda _, given: (types.none(given), lowered(partial(_emit_check, name))))


@intrinsic
def enter(_: Any) -> Any:
    """A mark for `leave`."""
    return types.int64(), lowered(lambda _: atomics.read(process_words() + _LOST_COUNT))


@intrinsic
def leave(_: Any, mark: Any) -> Any:
    """Raise what a parallel loop has raised since `mark`."""

    def emit(context: Any, given: tuple[Any, Any]) -> None:
        backend.raise_pending_error(context)  # from the share of the loop that the calling thread ran
        with when(atomics.read(process_words() + _LOST_COUNT) != Value(given[1], INT64), likely=False):
            backend.raise_error(context, LostError)

    return types.none(types.int64), lowered(emit)
