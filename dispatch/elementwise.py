"""`combine`, and the element-by-element plans that it runs."""

import itertools
import math
import mmap
import numbers
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any, TypeVar

import numpy as np

from dispatch.arrays import Array, access_of, as_array, as_writable, overlap, scalar_of
from dispatch.memos import remembered, repeatable
from dispatch.operators import Compiled, OperatorLike, resolve
from dispatch.selection import Settings, current
from dispatch.threads import BATCH_BYTES, job
from kernels.elements import BOOL, FLOAT32, Element, element_of
from kernels.elementwise import NAMES, TASK_BYTES, Operands, elementwise, in_place, plan_elementwise
from kernels.jit.entry import Pacing, pair_caller
from kernels.jit.routine import Routine

Destination = TypeVar("Destination")
_Layout = tuple[np.dtype[Any], tuple[int, ...]]  # type and strides
_Array = tuple[np.dtype[Any], tuple[int, ...], tuple[int, ...]]  # type, shape and strides

_MOST_LAYOUTS = 8  # each is compiled into the loop
_SHORT_ROW, _WIDE_ROW = 64, 1024
_NUMBERS = (bool, int, float)


@lru_cache(maxsize=1024)
def prepare(
    settings: Settings, op: str | Compiled, shape: tuple[int, ...], out: _Layout, *operands: _Layout
) -> Callable[..., Any]:
    """`run(out, *operands)` for arrays of these layouts."""
    element = element_of(out[0], "dst")
    if not (size := math.prod(shape)):
        return lambda *arrays: None
    runs = [(operands[0], 1)] + [(layout, len(list(run))) for layout, run in itertools.groupby(operands[1:])]
    layouts, counts = [out] + [layout for layout, _ in runs], [count for _, count in runs]
    table, tasks, strides = plan_elementwise(list(shape), [list(each[1]) for each in layouts], counts, element.size)
    written, *read = (access_of(dtype, stride) for (dtype, _), stride in zip(layouts, strides, strict=True))
    groups = tuple(Operands(access, count > 1) for access, count in zip(read, counts, strict=True))
    routine = Routine(elementwise, settings.target, (op.function if isinstance(op, Compiled) else op, written, groups))
    work = size * element.computed.size * len(operands) * (1 if written.step == 1 else 4)
    return partial(job(routine, tasks, work, settings.threads).run, np.array(table, np.int64))


@remembered
def combine(dst: Destination, src: Any, op: OperatorLike, *, dtype: Any = None) -> Destination:
    """`dst[i] = op(dst[i], src[i])` in place, for "sum", "prod", "min", "max", "subtract" or an `Operator`.

    `src` broadcasts to `dst`'s shape. It has `dst`'s type, or is a narrow float going into float32. A list of sources
    is folded left to right in one pass, and narrow floats are rounded once. With `dtype`, either may be raw bytes.

    >>> import numpy as np, dispatch
    >>> total = np.ones(3, np.float32)
    >>> dispatch.combine(total, [np.arange(3, dtype=np.float16), np.float32(10)[None]], "sum")
    array([11., 12., 13.], dtype=float32)
    >>> dispatch.combine(bytearray([1, 9]), bytes([5, 5]), "max", dtype=np.uint8)
    bytearray(b'\\x05\\t')
    """
    if dtype is None and type(dst) is not np.ndarray and hasattr(dst, "dtype") and hasattr(src, "dtype"):
        combine(as_writable(dst, "dst"), as_array(src, "src"), op)  # as ndarrays, they may be remembered
        return dst
    settings, resolved = current(), resolve(op, NAMES)
    target = as_writable(dst if dtype is None and type(dst) is np.ndarray else _read_as(dst, dtype, "dst"), "dst")
    listed = isinstance(src, (list, tuple))
    sources = [
        each if dtype is None and type(each) is np.ndarray else _source(each, target, dtype, listed=listed)
        for each in (src if listed else (src,))
    ]
    if len(sources) == 1 and isinstance(resolved, str) and target.flags.forc:
        pair = _pair_call(settings, resolved, target.dtype, sources[0].dtype)
        if pair and (done := repeatable(pair, target, *sources, any_layout=True)) is not NotImplemented:
            return done if target is dst else dst
    for index, source in enumerate(sources):
        if overlap(target, source) and _placement(source) != _placement(target):
            sources[index] = source.copy(order="K")
    run = _combiner_for(settings, resolved, target, sources)
    if type(src) in _NUMBERS:
        done = repeatable(lambda array: (run(array, sources), array)[1], target)
    else:
        done = repeatable(lambda array, *arrays: (run(array, arrays), array)[1], target, *sources)
    return done if target is dst else dst


def _check_types(op: str | Compiled, dst: np.dtype[Any], src: np.dtype[Any]) -> tuple[Element, Element]:
    ours, theirs = element_of(dst, "dst"), element_of(src, "src")
    if ours is BOOL and op == "subtract":
        raise TypeError("op='subtract' is not defined on bool; use an Operator for exclusive or")
    if theirs is not ours and not (theirs.is_narrow and ours is FLOAT32):
        raise TypeError(f"src has type {theirs} and dst has {ours}; only a narrow float may go into float32")
    return ours, theirs


@cache
def _pair_call(settings: Settings, op: str, dst: np.dtype[Any], src: np.dtype[Any]) -> Callable[..., Any] | None:
    """The built-in for two contiguous arrays, if these types are in native byte order."""
    ours, theirs = _check_types(op, dst, src)
    if not (dst.isnative and src.isnative):
        return None
    routine = Routine(in_place, settings.target, (op, ours, theirs))
    paced = Pacing(TASK_BYTES // ours.size, ours.computed.size + theirs.computed.size, BATCH_BYTES, settings.threads)
    return pair_caller(routine.address(), ours.size, theirs.size, paced)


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


def _source(given: Any, dst: Array, dtype: Any, *, listed: bool) -> Array:
    if listed and isinstance(given, numbers.Number | np.generic | list | tuple):
        raise TypeError(
            f"src is a list that holds {given!r:.40}, which is ambiguous; pass np.array(src), or a list of arrays"
        )
    if type(given) in _NUMBERS:
        element = element_of(dst.dtype, "dst")
        if abs(given) == math.inf and not element.has_infinity:  # `scalar_of` would take it for the largest value
            raise ValueError(f"src={given!r} does not fit {element}")
        return scalar_of(given, element, "src")
    src = as_array(_read_as(given, dtype, "src"), "src")
    if dtype is None or getattr(given, "dtype", None) == src.dtype:
        return src
    if src.size != dst.size:  # raw bytes have no shape to broadcast
        raise ValueError(f"src has {src.nbytes} bytes and dst has {dst.nbytes}; they must match")
    return src.reshape(dst.shape)


def _placement(array: Array) -> tuple[Any, ...]:
    return array.ctypes.data, array.itemsize, array.shape, array.strides


@lru_cache(maxsize=1024)
def _combiner(
    settings: Settings, op: str | Compiled, dst: _Array, *sources: _Array
) -> Callable[[Array, Sequence[Array]], Any]:
    """Check a call on arrays like these, and prepare it."""
    dtype, shape, _ = dst
    for src_type, src_shape, _ in (dst, *sources):
        _check_types(op, dtype, src_type)
        trailing = shape[len(shape) - len(src_shape) :]
        if len(src_shape) > len(shape) or any(a not in (1, b) for a, b in zip(src_shape, trailing, strict=True)):
            raise ValueError(f"src has shape {src_shape}, which does not broadcast to dst's {shape}")
    ours, *theirs = (
        (each[0], (0,) * (len(shape) - len(each[1])) + tuple(step * (n > 1) for n, step in zip(*each[1:], strict=True)))
        for each in (dst, *sources)
    )
    if not sources:
        return lambda array, arrays: None
    if len(list(itertools.groupby(theirs))) > _MOST_LAYOUTS:
        return partial(_run_in_turns, settings, op)
    first = min((axis for _, steps in theirs for axis, step in enumerate(steps) if step), default=0)  # that varies
    if (
        1 < math.prod(shape[first:]) < _SHORT_ROW
        and math.prod(shape) >= 16 * _WIDE_ROW
        and ours[1] == _dense_strides(dtype, shape)
    ):
        return partial(_with_repeated_row, settings, op, shape[first:])
    run = prepare(settings, op, shape, ours, ours, *theirs)
    return lambda array, arrays: run(array, array, *arrays)


def _dense_strides(dtype: np.dtype[Any], shape: tuple[int, ...]) -> tuple[int, ...]:
    """C order's strides, with 0 for an axis of one element."""
    return tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) * (length > 1) for axis, length in enumerate(shape))


def _combiner_for(
    settings: Settings, op: str | Compiled, dst: Array, sources: Sequence[Array]
) -> Callable[[Array, Sequence[Array]], Any]:
    return _combiner(settings, op, *[(each.dtype, each.shape, each.strides) for each in (dst, *sources)])


def _run(settings: Settings, op: str | Compiled, dst: Array, sources: Sequence[Array]) -> None:
    _combiner_for(settings, op, dst, sources)(dst, sources)


def _with_repeated_row(
    settings: Settings, op: str | Compiled, row: tuple[int, ...], dst: Array, sources: Sequence[Array]
) -> None:
    """Combine one short row with all of `dst`. Repeated into a long row, it fills whole vectors."""
    repeats, flat = _WIDE_ROW // math.prod(row) // 16 * 16, dst.reshape(-1)
    firsts = [each[(0,) * (each.ndim - len(row))] if each.ndim > len(row) else each for each in sources]
    wide = [np.full((repeats, *row), each, each.dtype).ravel() for each in firsts]
    rest = flat.size % wide[0].size
    _run(settings, op, flat[rest:].reshape(-1, wide[0].size), wide)
    _run(settings, op, flat[:rest], [each[:rest] for each in wide])


def _run_in_turns(settings: Settings, op: str | Compiled, dst: Array, sources: Sequence[Array]) -> None:
    """Fold a few sources at a time into a copy of `dst`, which may be one of them, and round once."""
    total = dst.astype(element_of(dst.dtype).computed.dtype)
    for first in range(0, len(sources), _MOST_LAYOUTS):
        _run(settings, op, total, sources[first : first + _MOST_LAYOUTS])
    with np.errstate(all="ignore"):
        dst[...] = total
