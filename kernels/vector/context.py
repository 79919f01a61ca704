"""The function being emitted, which every operation of the vector layer appends to."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from llvmlite import ir

from kernels.elements import Element
from kernels.targets import Target

POINTER = ir.PointerType()


@dataclass
class Unit:
    """One module under construction."""

    module: ir.Module
    target: Target
    architecture: str
    builder: ir.IRBuilder = None
    links: dict[str, Any] = field(default_factory=dict)  # users' functions that it calls: symbol -> LLVM module

    def attributes(self) -> list[str]:
        """Function attributes that confine code to the target, whatever CPU compiles it."""
        cpu = "x86-64" if self.architecture == "x86_64" else "generic"
        features = ",".join(f"+{feature}" for feature in self.target.features)
        settings = {
            "target-cpu": cpu,
            "tune-cpu": self.target.tuning,
            "target-features": features,
            "prefer-vector-width": self.target.vector_bits,
        }
        return [f'"{name}"="{value}"' for name, value in settings.items()]


_unit: ContextVar[Unit] = ContextVar("unit")
unit = _unit.get


@contextmanager
def emitting(new: Unit) -> Iterator[Unit]:
    """Direct the vector layer to `new`."""
    token = _unit.set(new)
    try:
        yield new
    finally:
        _unit.reset(token)


def planning(for_target: Target) -> AbstractContextManager[Unit]:
    """Ask about lanes and types on a target, without emitting anything."""
    return emitting(Unit(None, for_target, ""))


def builder() -> ir.IRBuilder:
    """Where the next instruction goes."""
    return unit().builder


def target() -> Target:
    """The target being emitted for."""
    return unit().target


def lanes_of(element: Element) -> int:
    """How many of `element` fill one register."""
    return target().vector_bits // element.bits


def llvm_type(element: Element, lanes: int = 1) -> ir.Type:
    """One lane is a scalar. Narrow floats are held as their bits, so LLVM never calls a helper for them."""
    scalar = ir.IntType(element.bits)
    if element.is_float and not element.is_narrow:
        scalar = ir.DoubleType() if element.bits == 64 else ir.FloatType()
    return scalar if lanes == 1 else ir.VectorType(scalar, lanes)


def overload_suffix(type_: ir.Type) -> str:
    """How LLVM spells `type_` in the name of an overloaded intrinsic."""
    if isinstance(type_, ir.VectorType):
        return f"v{type_.count}{type_.element.intrinsic_name}"
    return str(type_.intrinsic_name)


def call_symbol(name: str, returns: ir.Type, arguments: Sequence[ir.Value]) -> ir.Value:
    """Call the function or intrinsic `name`, declaring it on first use."""
    module = unit().module
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder().call(module.globals.get(name) or ir.Function(module, signature, name), arguments)
