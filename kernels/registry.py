"""The whole-array kernels by name, in layers: `generic` has them all, and each better target overrides those it can."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from kernels.elements import ELEMENTS
from kernels.jit import entry, host
from kernels.operators import OPERATORS, Reducer, reducer_for
from kernels.operators.base import ACCUMULATORS
from kernels.reduce.choice import whole_routine
from kernels.reduce.plan import piece_length
from kernels.targets import TARGETS, Target
from kernels.vector import leaves

_ENTRIES = {f"{op}_{element}": (op, element) for op in OPERATORS for element in ELEMENTS.values()}


class Kernel(partial[Any]):  # a partial, because it forwards a call without running Python code
    """One operator over a 1-d contiguous array of one type. Call it with the array."""

    name: str  # such as "avx2.max_float32", after the layer that provides it
    assembly: Callable[[], str]

    def __repr__(self) -> str:
        return f"<kernel {self.name}>"


def _target(name: str) -> Target:
    if name not in TARGETS:
        raise ValueError(f"target={name!r} is unknown; the targets are {', '.join(TARGETS)}")
    return TARGETS[name]


def _provider(name: str, target: Target) -> Target:
    """The lowest layer whose kernel `target` cannot better."""
    below = target.refines
    if below is None or below.architecture is None or below.vector_bits < target.vector_bits:
        return target
    op, element = _ENTRIES[name]
    gains = element.name == f"float{element.bits}" and element.bits in target.ieee_extreme_bits
    gains = gains and element.bits not in below.ieee_extreme_bits and reducer_for(op, element).ranks
    return target if gains else _provider(name, below)


def names(target: str = "generic") -> list[str]:
    """The kernels that `target`'s own layer provides, named `<op>_<type>`. `get` finds the rest in the layers below."""
    layer = _target(target)
    return [name for name in _ENTRIES if _provider(name, layer) is layer]


def whole_array_call(
    reducer: Reducer,
    target: Target,
    otherwise: Callable[[Any], Any],
    *,
    threads: int = 1,
    most_work_bytes: int = 1 << 62,
    one_axis: bool = True,
    takes_empty: bool = False,
    ddof: float = 0,
    accumulators: int = ACCUMULATORS,
) -> Callable[[Any], Any]:
    """A built-in function that reduces a contiguous array, and hands any other to `otherwise`."""
    element = reducer.element
    return entry.whole_array_caller(
        whole_routine(reducer, target, accumulators).address(),
        element.dtype,
        tuple(result.dtype for result in leaves(reducer.result)),
        otherwise,
        entry.Pacing(piece_length(0, element.size), element.size * reducer.cost, most_work_bytes, threads),
        one_axis=one_axis,
        any_order=not reducer.positional,
        shortest=0 if takes_empty else 1,
        ddof=ddof,
    )


@cache
def get(name: str, target: str = "generic", *, accumulators: int = ACCUMULATORS) -> Kernel:
    """The kernel `name` as `target` runs it. Any target's assembly can be read; calling needs a CPU that has it."""
    if name not in _ENTRIES:
        raise ValueError(f"name={name!r} is not a kernel; names() lists them")
    if accumulators not in (1, 2, 4):
        raise ValueError(f"accumulators={accumulators!r} must be 1, 2 or 4")
    (op, element), provider = _ENTRIES[name], _provider(name, _target(target))
    reducer = reducer_for(op, element)

    def refuse(x: Any) -> Any:
        host.runnable_target(provider.name)
        if isinstance(x, np.memmap):
            return kernel(np.asarray(x))
        if type(x) is not np.ndarray or x.dtype != element.dtype:
            raise TypeError(f"x must be a plain {element} array, not {type(x).__name__} {getattr(x, 'dtype', '')}")
        raise ValueError(f"x must be 1-d, contiguous and not empty; it has shape {x.shape} and strides {x.strides}")

    options: dict[str, Any] = {"takes_empty": reducer.of_nothing is not None, "accumulators": accumulators}
    kernel = Kernel(refuse if host.lacks(provider) else whole_array_call(reducer, provider, refuse, **options))
    kernel.name = f"{provider}.{name}"
    kernel.assembly = whole_routine(reducer, provider, accumulators).assembly
    return kernel
