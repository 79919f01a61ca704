"""What each public call must give, as a list of Expected. Where it must be refused, these raise anything at all."""

import itertools
import math
import operator

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

import dispatch
from tests.folds import expected_scan, identity_of
from tests.reference import COMPUTING, TAKE_INITIAL, Expected, NoResultError, expect, result_type
from tests.support import FLOATS, NARROW, TYPES
from tests.test_elementwise import UFUNCS, applied

_NAMES = {ufunc: name for name, ufunc in UFUNCS.items()}


def _array(x):
    assert not np.ma.isMaskedArray(x)
    x = np.frombuffer(x, np.uint8) if isinstance(x, bytes) else np.asarray(x)
    assert x.dtype.newbyteorder("=") in TYPES or x.dtype in TYPES or x.dtype.kind in "mM"
    return x if x.dtype.isnative else x.astype(x.dtype.newbyteorder())


def _op(op):
    """A name or an Operator."""
    op = _NAMES.get(op, op) if isinstance(op, np.ufunc) else op
    return op if isinstance(op, str | dispatch.Operator) else dispatch.Operator(op)


def _arrays(x, op):
    several = isinstance(x, tuple) and not isinstance(_op(op), str) and x and np.ndim(x[0])
    return [_array(each) for each in (x if several else [x])]


def _computed(x):
    return x.astype(np.float32) if x.dtype in NARROW else x


def _axis(axis, ndim):
    assert axis is not None or ndim == 1
    return normalize_axis_index(0 if axis is None else operator.index(axis), ndim)


def _axes(axis, ndim):
    return normalize_axis_tuple(range(ndim) if axis is None else axis, ndim)


def _each(sizes, count):
    sizes = sizes.tolist() if isinstance(sizes, np.ndarray) else sizes
    sizes = list(sizes) if isinstance(sizes, tuple | list | range) else [sizes] * count
    assert len(sizes) == count or not count
    return sizes[:count]


def _count(number, least=1):
    assert operator.index(number) >= least
    return operator.index(number)


def _exact(values, dtype=None):
    return Expected(values, values.dtype if dtype is None else np.dtype(dtype).newbyteorder("="))


def _seed(value, dtype):
    """`value` as the call holds it."""
    value = value.item() if isinstance(value, np.ndarray | np.generic) else value
    if dtype.name == "float8_e4m3fn" and math.isinf(value):
        value = math.copysign(448, value)
    held = np.array(float(value) if dtype in FLOATS else int(value)).astype(dtype)
    assert dtype in FLOATS or held.item() == value
    return held.item()


def _running(rows, op, skipna, initial, exclusive):
    """A user's operator along axis 1: the totals after each element, and before the first if `exclusive`."""
    seeds = op.identity if initial is None and (exclusive or skipna) else initial
    if exclusive and seeds is None:
        raise NoResultError
    started, types = np.full(len(rows[0]), seeds is not None), [_computed(each).dtype for each in rows]
    seeds = [np.nan if each.kind == "f" else 0 for each in types] if seeds is None else seeds
    seeds = seeds if isinstance(seeds, tuple | list) else [seeds]
    total = [np.full(len(each), _seed(seed, each.dtype), t) for each, seed, t in zip(rows, seeds, types, strict=True)]
    totals = [total] * exclusive
    for column in zip(*(_computed(each).T for each in rows), strict=True):
        merged = op.fn(tuple(total), column) if len(rows) > 1 else [op.fn(total[0], column[0])]
        kept = ~np.any([np.isnan(each) for each in column], 0) | (not skipna)
        parts = zip(merged, column, total, types, strict=True)
        total = [np.where(kept, np.where(started, both, new), old).astype(t) for both, new, old, t in parts]
        started = started | kept
        totals.append(total)
    return [np.array([total[at] for total in totals], t).T for at, t in enumerate(types)]


def _of_rows(rows, op, skipna=False, initial=None, ddof=0, dtype=None):
    if not isinstance(op := _op(op), str):
        totals = _running(rows, op, skipna, initial, exclusive=not rows[0].shape[1])
        return [_exact(a[:, -1], b.dtype if dtype is None else dtype) for a, b in zip(totals, rows, strict=True)]
    assert initial is None or op in TAKE_INITIAL
    assert not ddof or op in ("var", "std")
    natural, dtype = result_type(op, rows[0].dtype), None if dtype is None else np.dtype(dtype).newbyteorder("=")
    assert dtype is None or dtype in FLOATS or natural not in FLOATS
    if op in COMPUTING and dtype is not None and dtype in FLOATS and (dtype == np.float64 or natural not in FLOATS):
        rows, natural = [rows[0].astype(np.float64)], np.dtype(np.float64)
    initial = None if initial is None else _seed(initial, natural)
    if op == "absmax" and initial is not None and rows[0].dtype.kind == "i":
        rows = [np.abs(rows[0]).view(natural)]
    expected = expect(rows[0], op, 1, skipna=bool(skipna), initial=initial, ddof=float(ddof), dtype=dtype)
    return expected if op == "minmax" else [expected]


def _shaped(results, shape):
    return [Expected(a.reshape(shape), dtype, b if b is None else b.reshape(shape)) for a, dtype, b in results]


def _gathered(arrays, places, of_rows):
    """`places` holds a matrix for each axis, whose rows list the indices that a result covers, or -1 for none.

    `of_rows(rows, flat indices)` is called once for each number of elements that a result covers.
    """
    index, absent = np.zeros((1, 1), int), np.zeros((1, 1), bool)
    for length, place in zip(arrays[0].shape, places, strict=True):
        size = len(index) * len(place), index.shape[1] * place.shape[1]
        if math.prod(size) > 1 << 22:
            raise MemoryError
        index = (index[:, None, :, None] * length + place[None, :, None, :]).reshape(size)
        absent = (absent[:, None, :, None] | (place[None, :, None, :] < 0)).reshape(size)
    counts, parts = (~absent).sum(1), []
    for count in np.unique(counts) if len(counts) else [1]:
        chosen = index[counts == count][~absent[counts == count]].reshape((counts == count).sum(), count)
        parts.append(of_rows([array.ravel()[chosen] for array in arrays], chosen))
    back, results = np.argsort(np.argsort(counts, kind="stable")), []
    for pieces in zip(*parts, strict=True):
        slack = None if pieces[0].slack is None else np.concatenate([piece.slack for piece in pieces])[back]
        results.append(Expected(np.concatenate([piece.values for piece in pieces])[back], pieces[0].dtype, slack))
    return _shaped(results, [len(place) for place in places])


def _places(shape, changed):
    return [changed[axis] if axis in changed else np.arange(length)[:, None] for axis, length in enumerate(shape)]


def _stretches(starts, ends, length):
    starts, ends = np.clip(starts, 0, length).astype(int), np.clip(ends, 0, length).astype(int)
    place = starts[:, None] + np.arange((ends - starts).max(initial=0))
    return np.where(place < ends[:, None], place, -1)


def reduce(x, op, axis=None, keepdims=False, transform=None, **options):
    arrays = _arrays(x, op)
    arrays = arrays if transform is None else [np.asarray(transform(_computed(arrays[0])))]
    shape, axes = arrays[0].shape, sorted(_axes(axis, arrays[0].ndim))
    kept = [each for each in range(len(shape)) if each not in axes]
    size = [math.prod(shape[each] for each in part) for part in (kept, axes)]
    results = _of_rows([array.transpose(kept + axes).reshape(size) for array in arrays], op, **options)
    return _shaped(results, [1 if at in axes else n for at, n in enumerate(shape) if keepdims or at in kept])


def kernel(op, dtype, x):
    assert (x.dtype, x.ndim) == (np.dtype(dtype).newbyteorder("="), 1)
    return reduce(x, op)


def block_reduce(x, op, block, axis=None, **options):
    x, places = _array(x), {}
    axes = _axes(axis, x.ndim)
    for each, size in zip(axes, _each(block, len(axes)), strict=True):
        size = min(_count(size), max(1, x.shape[each]))
        starts = np.arange(0, x.shape[each], size)
        places[each] = _stretches(starts, starts + size, x.shape[each])
    return _gathered([x], _places(x.shape, places), lambda rows, _: _of_rows(rows, op, **options))


def rolling(x, op, window, axis=None, min_count=None, center=False, ddof=0, dtype=None):
    x, window = _array(x), _count(window)
    axis, least = _axis(axis, x.ndim), window if min_count is None else _count(min_count)
    x, length = x if x.dtype in FLOATS else x.astype(np.float64), x.shape[axis]
    ahead = (window - 1) // 2 if center else 0
    ends = np.arange(length) + 1

    def of_rows(rows, _):
        ((values, type_, slack),) = _of_rows(rows, op, skipna=True, ddof=ddof, dtype=dtype)
        return [Expected(np.where((rows[0] == rows[0]).sum(1) < least, np.nan, values), type_, slack)]

    return _gathered([x], _places(x.shape, {axis: _stretches(ends + ahead - window, ends + ahead, length)}), of_rows)


def _extended(place, length, mode):
    """The index that np.pad would copy from; `length` stands for the fill."""
    if mode in ("constant", "edge"):
        return np.where((place < 0) | (place >= length), length, place) if mode != "edge" else place.clip(0, length - 1)
    cells = list(range(length))
    period = np.array(cells + {"wrap": [], "symmetric": cells[::-1], "reflect": cells[-2:0:-1]}[mode])
    return period[place % len(period)]


def reduce_window(x, op, window, strides=1, padding=0, axis=None, dilation=1, mode="constant", fill=None, **options):
    x, op, places, counts_padding = _array(x), _op(op), {}, options.pop("count_include_pad", True)
    axes = _axes(axis, x.ndim)
    for each, *sizes, pad in zip(
        axes, *(_each(n, len(axes)) for n in (window, strides, dilation, padding)), strict=True
    ):
        (size, step, gap), length = map(_count, sizes), x.shape[each]
        span, same = gap * (size - 1) + 1, isinstance(pad, str) and {"same": True, "valid": False}[pad]
        total = max(0, (-(-length // step) - 1) * step + span - length) if same else 0
        before, after = (total // 2, total - total // 2) if isinstance(pad, str) else _each(pad, 2)
        outputs = (length + _count(before, 0) + _count(after, 0) - span) // step + 1 if length or not same else 0
        assert outputs > 0 or same
        if outputs * size > 1 << 22:
            raise MemoryError
        place = np.arange(outputs)[:, None] * step + np.arange(size) * gap - int(before)
        place = _extended(place, length, mode) if outputs else place
        places[each] = np.where(place == length, -1, place) if op == "mean" and not counts_padding else place
    assert fill is None or mode == "constant"
    room = [length + (each in places and length in places[each]) for each, length in enumerate(x.shape)]
    padded = np.full(room, _seed(identity_of(op, x.dtype) if fill is None else fill, x.dtype), x.dtype)
    padded[(*map(slice, x.shape), ...)] = x
    return _gathered([padded], _places(x.shape, places), lambda rows, _: _of_rows(rows, op, **options))


def _bounds(offsets, ends, length):
    offsets = [operator.index(each) for each in offsets]
    assert ends is not None or (offsets[0], offsets[-1]) == (0, length)
    starts, ends = (offsets[:-1], offsets[1:]) if ends is None else (offsets, [operator.index(each) for each in ends])
    assert all(0 <= start <= end <= length for start, end in zip(starts, ends, strict=True))
    return starts, ends


def segment_reduce(x, op, offsets, ends=None, axis=0, **options):
    arrays, op = _arrays(x, op), _op(op)
    shape, axis = arrays[0].shape, _axis(axis, arrays[0].ndim)

    def of_rows(rows, index):
        first, dtype = rows[0], options.get("dtype")
        if op in ("argmin", "argmax"):
            found = (first == first).any(1) if options.get("skipna") else np.full(len(first), first.shape[1] > 0)
            places = np.full(len(first), shape[axis])
            if found.any():
                within = _of_rows([first[found]], op, **options | {"dtype": None})[0].values
                places[found] = np.unravel_index(index[found, within], (math.prod(shape[:axis]), shape[axis], inner))[1]
            return [_exact(places, dtype)]
        if not first.shape[1] and op in ("min", "max", "minmax", "absmax", "first", "last"):
            assert op not in ("first", "last") or first.dtype in FLOATS
            sides = ("min", "max") if op == "minmax" else [op]
            values = [np.nan if side in ("first", "last") else identity_of(side, first.dtype) for side in sides]
            filled = [[np.full((len(first), 1), value, first.dtype)] for value in values]
            return [_of_rows(each, side, **options)[0] for each, side in zip(filled, sides, strict=True)]
        return _of_rows(rows, op, **options)

    inner = math.prod(shape[axis + 1 :])
    return _gathered(
        arrays, _places(shape, {axis: _stretches(*_bounds(offsets, ends, shape[axis]), shape[axis])}), of_rows
    )


def _scanned(rows, op, bounds, exclusive, skipna, initial, dtype):
    if not isinstance(op, str):
        _running([each[:, :0] for each in rows], op, skipna, initial, exclusive)
        results = [_computed(each).copy() for each in rows]
        for start, end in itertools.pairwise(bounds):
            totals = _running([each[:, start:end] for each in rows], op, skipna, initial, exclusive)
            for result, total in zip(results, totals if end > start else results, strict=True):
                result[:, start:end] = total[:, : end - start]
        return [_exact(a, b.dtype if dtype is None else dtype) for a, b in zip(results, rows, strict=True)]
    ((_, final, _),) = _of_rows([np.ones((0, 1), rows[0].dtype)], op, skipna, initial, 0, dtype)
    x, natural = rows[0], result_type(op, rows[0].dtype)
    assert not (exclusive and op == "last") or natural in FLOATS
    if op in COMPUTING and final in FLOATS and (final == np.float64 or natural not in FLOATS):
        x, natural = x.astype(np.float64), np.dtype(np.float64)
    initial = None if initial is None else _seed(initial, natural)
    right, slack = expected_scan(x, op, 1, offsets=bounds, exclusive=exclusive, skipna=skipna, initial=initial)
    if natural not in FLOATS:
        return [Expected(right, final)]
    slack = np.where(np.isfinite(right), slack, 0).astype(np.float64) if op in COMPUTING else None
    return [Expected(right.astype(np.float64), final, slack)]


def scan(x, op, axis=None, offsets=None, exclusive=False, reverse=False, skipna=False, initial=None, dtype=None):
    arrays, turn = _arrays(x, op), slice(None, None, -1 if reverse else 1)
    axis = _axis(axis, arrays[0].ndim)
    *others, length = shape = np.moveaxis(arrays[0], axis, -1).shape
    bounds = [0, length] if offsets is None else [0, *_bounds(offsets, None, length)[1]]
    rows = [np.moveaxis(each, axis, -1).reshape(math.prod(others), length)[:, turn] for each in arrays]
    results = _scanned(rows, _op(op), bounds, bool(exclusive), bool(skipna), initial, dtype)

    def back(values):
        return None if values is None else np.moveaxis(values[:, turn].reshape(shape), -1, axis)

    return [Expected(back(values), type_, back(slack)) for values, type_, slack in results]


def segment_scan(x, op, offsets, axis=0, **options):
    return scan(x, op, axis, list(offsets), **options)


def _runs(keys, equal):
    keys = _array(keys)
    (length,) = keys.shape
    same = (equal or operator.eq)(_computed(keys[:-1]), _computed(keys[1:])) if length > 1 else []
    starts = np.flatnonzero(np.append(True, np.logical_not(same))[:length])
    return _exact(keys[starts]), np.append(starts, length)


def run_length(keys, equal=None):
    first, offsets = _runs(keys, equal)
    return [first, _exact(np.diff(offsets))]


def reduce_by_key(x, op, keys, equal=None, **options):
    first, offsets = _runs(keys, equal)
    return [first, *segment_reduce(x, op, offsets, **options)]


def scan_by_key(x, op, keys, equal=None, **options):
    return segment_scan(x, op, _runs(keys, equal)[1], **options)


def _applied(op, left, right):
    if not left.size:
        return left
    return applied(op, left, right) if isinstance(op, str) else np.asarray(op.fn(left, right)).astype(left.dtype)


def _operand(given, dtype, like=None):
    if type(given) in (bool, int, float):
        return np.array(_seed(given, like.dtype), like.dtype)
    if dtype is not None and isinstance(given, bytes | bytearray | memoryview):
        return _array(np.frombuffer(given, dtype)).reshape(-1 if like is None else like.shape)
    return _array(given)


def combine(dst, src, op, dtype=None):
    dst = _operand(dst, dtype)
    total = _computed(dst).ravel()
    for each in src if isinstance(src, list | tuple) else [src]:
        each, wide = _operand(each, dtype, dst), np.empty_like(_computed(dst), order="C")
        assert each.ndim <= dst.ndim
        assert each.dtype == dst.dtype or (each.dtype in NARROW and dst.dtype == np.float32)
        wide[...] = each
        total = _applied(_op(op), total, wide.ravel())
    return [_exact(total.reshape(dst.shape), dst.dtype)]


def adjacent_difference(x, op="subtract", axis=None, reverse=False):
    x = _array(x)
    result = _computed(x).copy()
    rows = np.moveaxis(result, _axis(axis, x.ndim), 0)[:: -1 if reverse else 1]
    rows[1:] = _applied(_op(op), rows[1:].ravel(), rows[:-1].ravel()).reshape(rows[1:].shape)
    return [_exact(result, x.dtype)]


def _ranks(x, order):
    """The fuzzer's one comparison function puts the largest magnitude first."""
    (_,) = x.shape
    x = _computed(x)
    if callable(order):
        return np.argsort(-np.abs(x.astype(np.float64)), kind="stable")
    turn = {"ascending": np.asarray, "descending": np.negative if x.dtype.kind == "f" else np.invert}[order]
    return np.argsort(turn(x), kind="stable")


def argsort(x, order="ascending"):
    return [_exact(_ranks(_array(x), order))]


def sort(x, order="ascending"):
    return [_exact(_array(x)[_ranks(_array(x), order)])]


def merge(a, b, order="ascending"):
    a, b = _array(a), _array(b)
    both = np.concatenate([a, b] if a.dtype == b.dtype else [_computed(a), _computed(b)])
    assert all((np.diff(_ranks(part, order)) == 1).all() for part in (both[: len(a)], both[len(a) :]))
    return sort(both, order)
