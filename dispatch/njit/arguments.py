"""A call's arguments while Numba compiles it, when only their types and the literals among them are known."""

import inspect
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types

from dispatch.operators import resolve
from kernels.elements import Element, element_of
from kernels.elementwise import NAMES
from kernels.jit.intrinsics import ELEMENT_OF, NUMBA_TYPES
from kernels.operators import OPERATORS

_SUPPORTED = ", ".join(map(str, NUMBA_TYPES))


def _type_of(argument: Any) -> Any:
    if isinstance(argument, types.Omitted):
        argument = argument.value
    if isinstance(argument, types.Type):
        return argument
    return types.literal(argument) if isinstance(argument, int | str) else numba.typeof(argument)


class Arguments:
    """Numba's type for each parameter of `function`. The methods raise TypeError for what cannot be compiled."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        bound = inspect.signature(function).bind(*arguments, **keywords)
        bound.apply_defaults()
        self.function = function
        self.types = {name: _type_of(argument) for name, argument in bound.arguments.items()}
        self.literals: dict[str, Any] = {}  # those that have been asked for

    def given(self, name: str) -> bool:
        """Whether the argument is something other than None."""
        return self.types[name] != types.none

    def forbid(self, name: str) -> None:
        """Refuse an argument that only Python calls take."""
        if self.given(name):
            raise TypeError(f"{name}= is not supported inside @njit")

    def known(self, name: str) -> Any:
        """The argument's value if it is a literal, else None."""
        return self.types[name].literal_value if isinstance(self.types[name], types.Literal) else None

    def literal(self, name: str, example: object) -> Any:
        """The value of an argument that picks the kernel."""
        if not isinstance(value := self.known(name), str if isinstance(example, str) else int):
            raise TypeError(f"{name} must be a literal such as {example!r} inside @njit, not {self.types[name]}")
        return self.literals.setdefault(name, value)

    def op(self) -> str:
        """The operator's name."""
        if isinstance(ufunc := getattr(self.types["op"], "typing_key", None), np.ufunc):
            self.types["op"] = types.literal(resolve(ufunc, OPERATORS | dict.fromkeys(NAMES), functions=False))
        return str(self.literal("op", "sum"))

    def flag(self, name: str) -> bool:
        """A literal True or False."""
        return bool(self.literal(name, True))

    def dtype(self) -> Element | None:
        """What `dtype=` names."""
        if not self.given("dtype"):
            return None
        type_ = self.types["dtype"]
        named = self.known("dtype") or str(getattr(type_, "dtype", ""))
        if not isinstance(type_, types.DTypeSpec | types.StringLiteral) or element_of(named, "dtype").is_narrow:
            raise TypeError(f"dtype must be one of {_SUPPORTED} inside @njit, not {type_}")
        self.literals["dtype"] = named
        return element_of(named)

    def array(self, name: str) -> Any:
        """The type of an argument that must be an array."""
        return _array(self.types[name], name)

    def number(self, name: str, value: int, *, optional: bool = False) -> Any:
        """`value` as the kind of number that the argument is, to rehearse the call with; None if it is left out."""
        if optional and not self.given(name):
            return None
        return _number(self.types[name], name, value)

    def axis(self, value: int) -> Any:
        """Like `number`, but as a tuple if the argument is one."""
        if not isinstance(axes := self.types["axis"], types.BaseTuple):
            return self.number("axis", value, optional=True)
        kinds = [_number(axis, "axis", value) for axis in axes]
        return (next((kind for kind in kinds if type(kind) is not int), value),)

    def empty(self, name: str, rank: int | None = None) -> Any:
        """An array like the argument, or a tuple of them, with no elements; None if it is left out."""

        def like(type_: Any) -> Any:
            if isinstance(type_, types.BaseTuple) and name == "out":
                return tuple(map(like, type_))
            array = np.empty(
                (0,) * (_array(type_, name).ndim if rank is None else rank), str(_array(type_, name).dtype)
            )
            array.flags.writeable = type_.mutable
            return array

        return like(self.types[name]) if self.given(name) or name != "out" else None


def _array(type_: Any, name: str) -> Any:
    if not isinstance(type_, types.Array) or type_.dtype not in ELEMENT_OF:
        raise TypeError(f"{name} must be an array of one of {_SUPPORTED} inside @njit, not {type_}")
    return type_


def _number(type_: Any, name: str, value: int) -> Any:
    if types.unliteral(type_) not in ELEMENT_OF:
        raise TypeError(f"{name} must be a real number inside @njit, not {type_}")
    return ELEMENT_OF[types.unliteral(type_)].dtype.type(value).item()
