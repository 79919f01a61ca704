"""A user's scalar function as an operation on vectors.

Numba compiles the function. A loop that applies it to each lane is vectorised in a module of its own, and is then
inlined wherever a kernel uses it.
"""

import itertools
import re
from collections.abc import Callable, Hashable
from functools import cache
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numba
from numba.extending import is_jitted

from kernels.elements import BOOL, ELEMENTS, INT64, MASK
from kernels.jit import backend, host
from kernels.jit.entry import USER_FUNCTION_RAISED
from kernels.jit.fingerprint import fingerprint
from kernels.targets import Target
from kernels.vector import Pointer, Value, Var, convert, each, give, leaves, loop, stack, when, width
from kernels.vector.context import builder, unit
from kernels.vector.flow import call, function

Types = Any  # an Element, or a tuple of them

_LANE_BY_LANE = re.compile(
    r"\b(extractelement|[su]div|[suf]rem) |@(?!llvm\.)|@llvm\.(masked|exp|log|pow|a?(sin|cos|tan))"
)
_PREFIX = "user_function_"
_serial = itertools.count()
_known: dict[Hashable, "UserFunction"] = {}


def holds_user_function(options: object) -> bool:
    """Whether a routine's options, which spell themselves out, have a `UserFunction` anywhere in them."""
    return _PREFIX in repr(options)


class UserFunction:
    """A scalar function, as it was when `of` first met it."""

    def __init__(self, scalar: Callable[..., Any]) -> None:
        self.name = getattr(scalar, "__qualname__", None) or repr(scalar)
        self._scalar = scalar
        self._symbol = f"{_PREFIX}{next(_serial)}"

    def __repr__(self) -> str:
        return self._symbol

    @staticmethod
    def of(scalar: Callable[..., Any]) -> "UserFunction":
        """The one object for this code and the values that it reads now, so that kernels can be cached by it."""
        if not isinstance(scalar, (FunctionType, BuiltinFunctionType)) and is_jitted(scalar):  # which is slow to ask
            scalar = scalar.py_func  # type: ignore[attr-defined]
        key = fingerprint(scalar)
        known = _known.get(key) or _known.setdefault(key, UserFunction(scalar))
        known._scalar = scalar  # what an earlier twin captured may have changed since
        return known

    def returns(self, *arguments: Types) -> Types:
        """The types of the result for arguments of these types, or a TypeError if there is no such kernel."""
        return _elements(self, _compiled(self, each(lambda element: element.computed, arguments)).signature.return_type)

    def is_straight(self, *arguments: Types, returns: Types, lanes: int) -> bool:
        """Whether the function becomes a few vector instructions that cannot raise, and so is harmless on any lanes."""
        with backend.compiler_lock():
            return _is_straight(self, arguments, returns, lanes, unit().target)

    def __call__(self, *arguments: Any, returns: Types = None) -> Any:
        """Apply the function to each lane of Values or tuples of them. Narrow floats reach it as float32.

        Every lane must hold real data. The result is converted to `returns`, if that is given.
        """
        lanes = width(arguments)
        arguments = each(lambda value: convert(value, value.type.computed).spread(lanes), arguments)
        types = each(lambda value: value.type, arguments)
        returns = returns or self.returns(*types)
        inputs = [stack(value.type, lanes) for value in leaves(arguments)]
        for buffer, value in zip(inputs, leaves(arguments), strict=True):
            buffer.store(value)
        outputs = each(lambda element: stack(element, lanes), returns)
        symbol, module = _over_lanes(self, types, returns, lanes, unit().target)
        unit().links[symbol] = module
        with when(call(symbol, *(buffer.address for buffer in (*inputs, *leaves(outputs)))) != 0, likely=False):
            give(USER_FUNCTION_RAISED)
        return each(lambda buffer: buffer.load(lanes), outputs)


def _numba_type(types: Types) -> Any:
    return (
        numba.types.Tuple([_numba_type(item) for item in types])
        if isinstance(types, tuple)
        else numba.from_dtype(types.dtype)
    )


def _elements(user: UserFunction, type_: Any) -> Types:
    if isinstance(type_, numba.types.BaseTuple):
        return tuple(_elements(user, item) for item in type_)
    if (name := str(numba.types.unliteral(type_))) not in ELEMENTS:
        raise TypeError(f"the function {user.name} must return real numbers, not {type_}")
    return ELEMENTS[name]


@cache
def _compiled(user: UserFunction, types: Types) -> Any:
    scalar = inner = user._scalar
    if not isinstance(scalar, FunctionType):  # Numba calls `max` or a ufunc, but compiles only Python functions
        scalar = (lambda value: inner(value)) if len(types) == 1 else (lambda left, right: inner(left, right))
    try:
        return backend.compile_scalar_function(scalar, tuple(map(_numba_type, types)))
    except Exception as error:  # Numba's typing lets any kind through, such as a ValueError for `len(a, b)`
        reasons = [
            line.strip()
            for line in (str(error) or repr(error)).splitlines()
            if line.strip() and "Failed in" not in line
        ]
        raise TypeError(f"Numba cannot compile the function {user.name} for {types}: {reasons[0][:200]}") from None


@cache
def _over_lanes(user: UserFunction, types: Types, returns: Types, lanes: int, target: Target) -> tuple[str, Any]:
    """A module with `symbol(*input addresses, *output addresses) -> raised`."""
    compiled, given = _compiled(user, types), user.returns(*types)
    if isinstance(given, tuple) != isinstance(returns, tuple) or len(leaves(given)) != len(leaves(returns)):
        raise TypeError(f"the function {user.name} must return {returns}, not {given}")

    def emit(name: str) -> None:
        with function(name, len(leaves(types)) + len(leaves(returns)), inlined=True) as addresses:
            remaining = iter(addresses)
            inputs, outputs = each(lambda element: Pointer.at(next(remaining), element), (types, returns))
            # Private copies tell the vectoriser that nothing overlaps.
            own_inputs, own_outputs = each(lambda buffer: stack(buffer.type, lanes), (inputs, outputs))
            each(lambda own, buffer: own.store(buffer.load(lanes)), own_inputs, inputs)
            raised = Var(0)
            for lane in loop(0, lanes, hints={}):
                raised.value |= _apply(
                    compiled, given, *each(lambda own, lane=lane: own + lane, (own_inputs, own_outputs))
                )
            each(lambda own, buffer: buffer.store(own.load(lanes)), own_outputs, outputs)
            give(raised.value)

    symbol = f"{user!r}_lanes_{next(_serial)}"
    module, _ = backend.emit_module(emit, symbol, target)
    for unroll in (False, True):  # unrolled first, the loop would be gone before the vectoriser saw it
        backend.optimise(module, target.architecture or host.ARCHITECTURE, unroll=unroll)
    return symbol, module


@cache
def _is_straight(user: UserFunction, types: Types, returns: Types, lanes: int, target: Target) -> bool:
    symbol, module = _over_lanes(user, types, returns, lanes, target)
    blocks = list(module.get_function(symbol).blocks)
    code = [str(instruction).strip() for instruction in blocks[0].instructions]
    return len(blocks) == 1 and code[-1] == "ret i64 0" and not any(map(_LANE_BY_LANE.search, code))


def _apply(compiled: Any, given: Types, inputs: Any, outputs: Any) -> Value:
    arguments = each(lambda at: convert(at.load(), MASK if at.type is BOOL else at.type).ir, inputs)
    raised, result = backend.call_scalar_function(compiled, list(arguments))
    results = (
        [builder().extract_value(result, index) for index in range(len(given))]
        if isinstance(given, tuple)
        else [result]
    )
    for value, element, output in zip(results, leaves(given), leaves(outputs), strict=True):
        output.store(convert(Value(value, MASK if element is BOOL else element), output.type))
    return convert(Value(raised, MASK), INT64)
