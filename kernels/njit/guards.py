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
from kernels.jit.backend import rewrites
from kernels.jit.backend import values as numba_values
from kernels.jit.cpython import ArrayObject, has_base_named, type_of
from kernels.jit.intrinsics import lowered, process_words, pure_call
from kernels.vector import Value, atomics, give, select, when
from kernels.vector.context import builder

_LOST_COUNT, _ARRAY_TYPE = range(2)  # in `rewrites.process`
_MASKED, _SWAPPED = 1, 2
_COMPLAINTS = {
    _MASKED: "{0} is a masked array; pass {0}.filled(np.nan) with skipna=True, or .compressed()",
    _SWAPPED: "{0} is byte-swapped, which Numba cannot read; pass {0}.astype({0}.dtype.newbyteorder())",
}


class LostError(Exception):
    """Making one raises the error that was last given to `keep` instead."""

    _kept: Exception

    def __init__(self) -> None:
        raise copy.copy(self._kept)

    @classmethod
    def keep(cls, error: Exception) -> None:
        """Have the parallel functions that are running raise `error`, which Numba is about to drop."""
        cls._kept = copy.copy(error)  # without its traceback, which holds arrays
        rewrites.process[_LOST_COUNT] += 1


def _emit_disguise(origin: Value) -> None:
    with when(origin != 0):
        with when(type_of(origin) != process_words()[_ARRAY_TYPE], likely=False):
            with when(has_base_named(type_of(origin), "MaskedArray")):
                give(_MASKED)
            with when(~has_base_named(type_of(origin), "numpy.ndarray")):  # a buffer
                give(0)
        give(select(ArrayObject(origin).is_swapped, _SWAPPED, 0))


def _emit_check(name: str, context: Any, argument: tuple[Any, Any]) -> None:
    type_, value = argument
    if isinstance(type_, types.BaseTuple):
        for index, item in enumerate(type_):
            _emit_check(name, context, (item, builder().extract_value(value, index)))
    elif isinstance(type_, types.Array):
        disguise = pure_call("disguise", _emit_disguise, Value(numba_values.array_origin(context, type_, value), INT64))
        for kind, complaint in _COMPLAINTS.items():
            with when(disguise == kind, likely=False):
                numba_values.raise_error(context, TypeError, (complaint.format(name),))


@cache
def check(name: str) -> Any:
    """An intrinsic that refuses the argument `name` if it is, or holds, an array that Numba has mistaken."""
    return intrinsic(lambda _, given: (types.none(given), lowered(partial(_emit_check, name))))


@intrinsic
def enter(_: Any) -> Any:
    """A mark for `leave`."""
    return types.int64(), lowered(lambda _: atomics.read(process_words() + _LOST_COUNT).ir)


@intrinsic
def leave(_: Any, mark: Any) -> Any:
    """Raise what a parallel loop has raised since `mark`."""

    def emit(context: Any, given: tuple[Any, Any]) -> None:
        numba_values.raise_pending_error(context)  # from the share of the loop that the calling thread ran
        with when(atomics.read(process_words() + _LOST_COUNT) != Value(given[1], INT64), likely=False):
            numba_values.raise_error(context, LostError, ())

    return types.none(types.int64), lowered(emit)
