"""`combine` and `adjacent_difference`."""

import itertools
import math
import mmap
import numbers
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np

from dispatch.arrays import Array, as_array, as_writable, checked_out, one_axis, scalar_of
from dispatch.operators import Compiled, OperatorLike, resolve
from dispatch.results import deliver, destination
from dispatch.selection import Settings, current
from dispatch.threads import job
from kernels.elements import BOOL, FLOAT32, element_of
from kernels.elementwise import NAMES, Operands, elementwise, plan_elementwise
from kernels.jit.routine import Routine
from kernels.vector import Access

Destination = TypeVar("Destination")
_Layout = tuple[np.dtype[Any], tuple[int, ...]]  # type and strides

_MOST_LAYOUTS = 8  # each is compiled into the loop
_SHORT_ROW, _WIDE_ROW = 64, 1024
_ndarray, _may_share = np.ndarray, np.may_share_memory


@lru_cache(maxsize=1024)
def _prepare(
    settings: Settings, op: str | Compiled, shape: tuple[int, ...], out: _Layout, *operands: _Layout
) -> Callable[..., Any]:
    """`run(out, *operands)` for arrays of these layouts."""
    element = element_of(out[0], "dst")
    if not (size := math.prod(shape)):
        return lambda *arrays: None
    runs = [(operands[0], 1)] + [(layout, len(list(run))) for layout, run in itertools.groupby(operands[1:])]
    layouts, counts = [out] + [layout for layout, _ in runs], [count for _, count in runs]
    table, tasks, strides = plan_elementwise(list(shape), [list(each[1]) for each in layouts], counts, element.size)
    written, *read = (
        Access.of(element_of(dtype), stride, swapped=not dtype.isnative)
        for (dtype, _), stride in zip(layouts, strides, strict=True)
    )
    groups = tuple(Operands(access, count > 1) for access, count in zip(read, counts, strict=True))
    routine = Routine(elementwise, settings.target, (op.function if isinstance(op, Compiled) else op, written, groups))
    work = size * element.computed.size * len(operands) * (1 if written.step == 1 else 4)
    return partial(job(routine, tasks, work, settings.threads).run, np.array(table, np.int64))


def combine(dst: Destination, src: Any, op: OperatorLike, *, dtype: Any = None) -> Destination:
    """`dst[i] = op(dst[i], src[i])` in place, for "sum", "prod", "min", "max", "subtract" or an `Operator`.

    `src` broadcasts to `dst`'s shape. It has `dst`'s type, or is a narrow float going into float32. A list of sources is
    folded left to right in one pass, and narrow floats are rounded once. With `dtype`, either side may be raw bytes.

    >>> import numpy as np, dispatch
    >>> total = np.ones(3, np.float32)
    >>> dispatch.combine(total, [np.arange(3, dtype=np.float16), np.float32(10)[None]], "sum")
    array([11., 12., 13.], dtype=float32)
    >>> dispatch.combine(bytearray([1, 9]), bytes([5, 5]), "max", dtype=np.uint8)
    bytearray(b'\\x05\\t')
    """
    if type(dst) is _ndarray and type(src) is _ndarray and type(op) is str and dtype is None and dst.flags.writeable:
        run = _pair_call(current(), op, dst.dtype, dst.shape, dst.strides, src.dtype, src.shape, src.strides)
        if run and ((dst.base is None and src.base is None) or not _may_share(dst, src)):
            run(dst, dst, src)
            return dst
    resolved = resolve(op, NAMES)
    target = as_writable(_read_as(dst, dtype, "dst"), "dst")
    given = src if isinstance(src, list | tuple) else [src]
    if given is src and any(isinstance(each, numbers.Number | np.generic | list | tuple) for each in given):
        raise TypeError(f"src={src!r:.60} is ambiguous; pass np.array(src) for one source, or a list of arrays")
    sources = [_source(each, target, dtype) for each in given]
    _check_destination(resolved, target.dtype, target.shape, target.strides)
    if sources:
        _combine(current(), resolved, target, sources)
    return dst


@lru_cache(maxsize=1024)
def _pair_call(
    settings: Settings, op: str, dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...], *src: Any
) -> Callable[..., Any] | None:
    """The call for two plain arrays, if the source needs no broadcasting or conversion."""
    if src[:2] != (dtype, shape):
        return None
    _check_destination(resolve(op, NAMES), dtype, shape, strides)
    return _prepare(settings, op, shape, (dtype, strides), (dtype, strides), (dtype, src[2]))


def _check_destination(
    op: str | Compiled, dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]
) -> None:
    if element_of(dtype, "dst") is BOOL and op == "subtract":
        raise TypeError("op='subtract' is not defined on bool; use an Operator for exclusive or")
    if all(shape) and any(stride == 0 and length > 1 for length, stride in zip(shape, strides, strict=True)):
        raise ValueError(f"dst has strides {strides}, so that its elements share memory; copy it first")


def _read_as(buffer: Any, dtype: Any, argument: str) -> Any:
    """Raw bytes as a 1-d array of `dtype`; anything else as it is."""
    untyped = isinstance(buffer, bytes | bytearray | mmap.mmap)
    if type(buffer).__name__ == "SharedMemory":  # by name, as its module is slow to import
        buffer, untyped = buffer.buf, True
    if dtype is None:
        if untyped:
            raise TypeError(f"{argument} is raw bytes ({type(buffer).__name__}); pass dtype= to say how to read them")
        return buffer
    element = element_of(dtype, "dtype")
    wanted = element.dtype if isinstance(dtype, str) and dtype == element.name else np.dtype(dtype)
    if isinstance(buffer, numbers.Number):
        return buffer
    array = (
        np.frombuffer(buffer, np.uint8)
        if untyped
        else (as_writable if argument == "dst" else as_array)(buffer, argument)
    )
    if array.dtype == wanted or (argument == "src" and element is FLOAT32 and array.dtype.kind not in "iuS"):
        return array
    if array.dtype not in (np.uint8, np.int8, np.dtype("S1")):
        raise TypeError(f"dtype={element} reads raw bytes, and {argument} already has the type {array.dtype}")
    if array.nbytes % element.size or not array.flags.c_contiguous:
        raise ValueError(f"{argument} must be contiguous, and its {array.nbytes} bytes a multiple of {element.size}")
    return array.reshape(-1).view(wanted)


def _source(given: Any, dst: Array, dtype: Any) -> Array:
    """One source, checked, and clear of `dst`'s memory unless it is the very same elements."""
    element = element_of(dst.dtype, "dst")
    if type(given) in (bool, int, float):
        return scalar_of(given, element, "src")
    read = _read_as(given, dtype, "src")
    src = as_array(read, "src")
    held = element_of(src.dtype, "src")
    if held is not element and not (held.is_narrow and element is FLOAT32):
        raise TypeError(f"src has type {held} and dst has {element}; only a narrow float may go into float32")
    if dtype is not None and getattr(given, "dtype", None) != src.dtype:  # raw bytes have no shape to broadcast
        if src.size != dst.size:
            raise ValueError(f"src has {src.nbytes} bytes and dst has {dst.nbytes}; they must match")
        src = src.reshape(dst.shape)
    if src.ndim > dst.ndim or any(
        ours not in (1, theirs) for ours, theirs in zip(src.shape[::-1], dst.shape[::-1], strict=False)
    ):
        raise ValueError(f"src has shape {src.shape}, which does not broadcast to dst's {dst.shape}")
    return src.copy(order="K") if _may_share(dst, src, 1000) and _placement(src) != _placement(dst) else src


def _placement(array: Array) -> tuple[Any, ...]:
    return array.ctypes.data, array.itemsize, array.shape, array.strides


def _combine(settings: Settings, op: str | Compiled, dst: Array, sources: list[Array]) -> None:
    row = max(source.size for source in sources)
    if 1 < row < _SHORT_ROW and dst.size >= 16 * _WIDE_ROW and dst.flags.c_contiguous:
        trailing = next((dst.shape[-rank:] for rank in range(1, dst.ndim) if math.prod(dst.shape[-rank:]) == row), None)
        if trailing and all(math.prod(source.shape[: -len(trailing)]) == 1 for source in sources):
            # One short row for all of dst, such as a colour: repeated into a long one, it fills whole vectors.
            repeats, flat = _WIDE_ROW // row // 16 * 16, dst.reshape(-1)
            wide = [
                np.broadcast_to(each.reshape(each.shape[-len(trailing) :]), (repeats, *trailing)).ravel()
                for each in sources
            ]
            rest = flat.size % (repeats * row)
            _run(settings, op, flat[rest:].reshape(-1, repeats * row), wide)
            _run(settings, op, flat[:rest], [each[:rest] for each in wide])
            return
    _run(settings, op, dst, sources)


def _run(settings: Settings, op: str | Compiled, dst: Array, sources: list[Array]) -> None:
    def layout(array: Array) -> _Layout:
        strides = (stride if length > 1 else 0 for length, stride in zip(array.shape, array.strides, strict=True))
        return array.dtype, (0,) * (dst.ndim - array.ndim) + tuple(strides)

    if sum(1 for _ in itertools.groupby(map(layout, sources))) > _MOST_LAYOUTS:
        sources = [np.ascontiguousarray(np.broadcast_to(source, dst.shape), dst.dtype) for source in sources]
    _prepare(settings, op, dst.shape, layout(dst), layout(dst), *map(layout, sources))(dst, dst, *sources)


def adjacent_difference(
    x: Any, op: OperatorLike = "subtract", axis: int | None = None, *, reverse: bool = False, out: Any = None
) -> Array:
    """`out[0] = x[0]` and `out[i] = op(x[i], x[i - 1])`; with `reverse`, `op(x[i], x[i + 1])` and the last one copied.

    `op` is one of `combine`'s, and need not be associative. The result keeps the type and shape of `x`.

    >>> import numpy as np, dispatch
    >>> dispatch.adjacent_difference(np.array([3, 5, 4, 10]))
    array([ 3,  2, -1,  6])
    """
    x = as_array(x)
    axis = axis if type(axis) is int else one_axis(axis, x.ndim)
    layout = (x.dtype, x.shape, x.strides)
    dtype, edge, own, neighbour, run = _difference_call(current(), resolve(op, NAMES), axis, bool(reverse), *layout)
    checked = None if out is None else checked_out(out, x.shape, element_of(dtype))
    result = destination(checked, x.shape, dtype, (x,))
    run(result[own], x[own], x[neighbour])
    result[edge] = x[edge]
    deliver(result, checked)
    return result if out is None else out


@lru_cache(maxsize=1024)
def _difference_call(
    settings: Settings,
    op: str | Compiled,
    axis: int,
    reverse: bool,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
) -> tuple[Any, ...]:
    axis, native = one_axis(axis, len(shape)), element_of(dtype).dtype
    parts = (slice(-1, None), slice(-1), slice(1, None)) if reverse else (slice(1), slice(1, None), slice(-1))
    dense = tuple(native.itemsize * math.prod(shape[each + 1 :]) for each in range(len(shape)))
    shorter = (*shape[:axis], max(0, shape[axis] - 1), *shape[axis + 1 :])
    run = _prepare(settings, op, shorter, (native, dense), (dtype, strides), (dtype, strides))
    return native, *((*(slice(None),) * axis, part) for part in parts), run
