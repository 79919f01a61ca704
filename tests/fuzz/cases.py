"""Sound arguments for each public call, and nonsense to put in their place."""

import array
import fractions
import math

import numpy as np

import dispatch
from tests.folds import AFFINE
from tests.fuzz import oracles
from tests.fuzz.memory import STYLES, Arena
from tests.reference import OPS, POSITIONAL, TAKE_INITIAL, result_type, telling_sample
from tests.support import FLOATS, NARROW, TYPES, pick
from tests.test_elementwise import UFUNCS

NONSENSE = [
    *(None, True, False, -1, 0, 1, 2, 65, 2**31, 2**32 + 1, 2**61, 2**62, 2**63, -(2**63) - 1, 10**400),
    *(0.5, 1.0, -0.0, 1e308, np.nan, np.inf, 1j, fractions.Fraction(1, 2), "", "1", "sum", "f4,f4", b"", b"\1\2"),
    *((), (0,), (0, 0), (1, 0), (1.0,), (None,), (2**61,) * 2, [], [1], [-1, 2**63], [[1], [2, 3]], [[0, 1]], ["a"]),
    *({}, {0}, ..., slice(1), range(2), object(), complex, len, lambda: 0, np.dtype("f8"), np.dtype(">i2"), np.isnat),
    *(np.int8(1), np.int8(-128), np.uint8(255), np.uint64(2**64 - 1), np.True_, np.float16(2), np.str_("max")),
    *(np.array(1), np.array([0, 1]), np.zeros((0, 3)), np.ones(2, complex), np.ones(2, np.longdouble)),
    *(np.array([None]), np.zeros(2, "f4,f4"), np.ma.array([1.0, 2], mask=[0, 1]), np.timedelta64(1, "s")),
]
for _each in NONSENSE:
    if type(_each) is np.ndarray:
        _each.flags.writeable = False
LENGTHS = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 257, 1024, 4097]


def keep_left(left, right):
    return left


def keep_right(left, right):
    return right


def exclusive_or(left, right):
    return left ^ right


def is_positive(value):
    return value > 0


def same_sign(previous, current):
    return (previous > 0) == (current > 0)


def is_larger(a, b):
    return abs(a * 1.0) > abs(b * 1.0)


XOR = dispatch.Operator(exclusive_or, identity=0, commutative=True)


class Draw:
    """Choices for one call. Those that pick a kernel are `fixed` for a round of calls, as compiling is slow."""

    def __init__(self, rng, theme, scale=1):
        self.rng, self.theme, self.scale, self.arena = rng, theme, scale, Arena(rng)
        self.dtype = self.fixed("dtype", TYPES + FLOATS[:2] * 4)

    def pick(self, *choices):
        return pick(self.rng, choices)

    def fixed(self, name, choices):
        if name not in self.theme:
            self.theme[name] = pick(self.rng, choices)
        return self.theme[name]

    def flag(self, name):
        return self.fixed(name, [False, False, True])

    def whole(self, number):
        return self.pick(int, int, int, int, np.int64, np.int32)(number)

    def op(self, names, *, users=True, tuples=True):
        op = self.fixed("op", [*names, *names, *["user"] * (users * (1 + len(names) // 4))])
        if op != "user":
            return self.pick(op, op, op, UFUNCS.get(op, op)) if op in ("sum", "prod", "min", "max") else op
        exact = [] if self.dtype in FLOATS or self.dtype.kind == "b" else [XOR, *[AFFINE] * tuples]
        return self.fixed("user", [keep_right, dispatch.Operator(keep_left), *exact * 2])

    def shape(self, ranks=(1, 1, 1, 2, 2, 2, 3, 3, 4), most=None):
        most = most or (3000 if self.theme.get("op") == "user" else self.pick(*[300, 3000, 30_000] * 5, 600_000))
        shape, most = [], most if self.theme.get("op") == "user" else min(most * self.scale, 12_000_000)
        for left in range(self.pick(*ranks))[::-1]:
            room = max(1, most // math.prod(filter(None, shape)))
            free = int(self.rng.integers(1, room + 1)) if not left else int(room ** self.rng.random())
            shape.append(0 if self.rng.random() < 0.03 else min(room, self.pick(self.pick(*LENGTHS), free)))
        if len(ranks) > 1 and self.rng.random() < 0.03:
            shape += [1] * (self.pick(32, 33, 64) - len(shape))
        return tuple(self.rng.permutation(shape).tolist())

    def place(self, values, name="x", *, writable=False):
        """`values` in any form that a call takes."""
        form = self.rng.random()
        if form < 0.03 and not writable and 0 < values.size < 1000 and values.dtype in (float, int, bool):
            return values.tolist()
        if form < 0.06 and values.ndim == 1 and values.dtype.char in "bBhHiIlLfd":
            return array.array(values.dtype.char, values.tobytes())
        return self.arena.place(values, self.pick("plain", self.fixed(f"style of {name}", STYLES)), writable=writable)

    def values(self, shape, dtype=None):
        specials = self.pick(0, 0, 1 / max(1, math.prod(shape)), 0.02, 0.6)
        return telling_sample(self.rng, shape, dtype or self.dtype, self.theme.get("op"), specials)

    def x(self, shape, op=None):
        if op is AFFINE:
            return tuple(self.place(self.values(shape) | 1) for _ in range(2))
        return self.place(self.values(shape))

    def axis(self, rank):
        return self.whole(self.rng.integers(-rank, rank))

    def axes(self, rank):
        return tuple(self.rng.permutation(rank)[: self.rng.integers(min(rank, 4) + 1)].tolist())

    def options(self, op, *names):
        """Some of the keyword arguments that most calls share."""
        name, options = self.theme["op"], {flag: self.flag(flag) for flag in names}
        natural = self.dtype if name == "user" else result_type(name, self.dtype)
        if "initial" in names:
            seed = (1, 1) if op is AFFINE else self.pick(0, 1)
            options["initial"] = seed if options["initial"] and name in (*TAKE_INITIAL, "user") else None
        if "ddof" in names:
            options["ddof"] = self.pick(0, 1, 1.5) if name in ("var", "std") else 0
        if "dtype=" in names:
            others = FLOATS if natural in FLOATS or "min_count" in self.theme else TYPES[:-1]
            options["dtype"] = self.fixed("result", [*others, *FLOATS[:1] * 4]) if options.pop("dtype=") else None
        return options

    def offsets(self, length):
        count = self.pick(1, 2, length // 100 + 1, length // 10 + 1, length // 2 + 1)
        inner = np.sort(self.rng.integers(0, length + 1, count - 1))
        return np.concatenate([[0], self.pick(inner, np.setdiff1d(inner, [0, length])), [length]])

    def positions(self, values):
        dtype = self.fixed("positions", ["i8", "i8", "i8", "i4", "u8", "u2"])
        return self.place(values.astype(dtype if values.max(initial=0) < 1 << 16 else "i8"), "offsets")

    def keys(self, length):
        dtype = self.fixed("keys", [*TYPES, *[np.dtype(int)] * 6, np.dtype("M8[s]")])
        sizes = np.diff(self.offsets(length))
        keys = self.rng.integers(-2, 3, len(sizes)).astype(np.float64 if dtype in FLOATS else int)
        keys = np.where(keys == 2, np.nan if dtype in FLOATS else np.iinfo(int).min, keys)  # or NaT
        equal = same_sign if dtype.kind != "M" and self.flag("equal") else None
        return {"keys": self.place(np.repeat(keys, sizes).astype(dtype), "keys"), "equal": equal}


def reduce(draw):
    op, shape = draw.op(OPS), draw.shape((0, 1, 1, 2, 2, 2, 3, 3, 4, 5))
    ordered = draw.theme["op"] in (*POSITIONAL, "user") and op is not XOR
    axis = draw.pick(None, *[draw.axis(len(shape))] * 2, None if ordered else draw.axes(len(shape))) if shape else None
    given = {"x": draw.x(shape, op if shape else None), "op": op, "axis": axis, "keepdims": draw.pick(False, True)}
    if draw.theme["op"] != "user" and draw.fixed("transform", [False] * 7 + [True]):
        given["transform"] = is_positive
    return given | draw.options(op, "skipna", "initial", "ddof", "dtype=")


def kernel(draw):
    x = draw.arena.place(draw.values(draw.shape([1])), draw.pick("plain", "unaligned", "mapped"))
    return {"op": draw.op(OPS, users=False), "dtype": draw.dtype, "x": x}


def block_reduce(draw):
    op, shape = draw.op([op for op in OPS if op not in POSITIONAL], tuples=False), draw.shape()
    axes = [draw.axis(len(shape))] if draw.theme["op"] == "user" and op is not XOR else draw.axes(len(shape))
    block = [draw.whole(draw.pick(*LENGTHS[:24])) for _ in axes]
    given = {"x": draw.x(shape), "op": op, "block": draw.pick(block, tuple(block), *block[:1]), "axis": axes}
    return given | draw.options(op, "skipna", "ddof", "dtype=")


def combine(draw):
    op = draw.op([op for op in UFUNCS if (op, draw.dtype.kind) != ("subtract", "b")], tuples=False)
    shape = draw.shape((0, 1, 1, 1, 2, 2, 3, 4))
    if draw.rng.random() < 0.1:
        dst, src = (draw.values(shape).tobytes() for _ in range(2))
        src = draw.pick(bytes, bytearray, memoryview)(src)
        return {"dst": memoryview(bytearray(b"\0" + dst))[1:], "src": src, "op": op, "dtype": draw.dtype}
    dst = draw.place(draw.values(shape), "dst", writable=True)
    dtype = draw.fixed("src", [draw.dtype] * 6 + NARROW * (draw.dtype == np.float32))

    def source():
        own = draw.pick(shape, shape, [draw.pick(1, n) for n in shape[draw.rng.integers(len(shape) + 1) :]])
        inside = draw.arena.overlapping(own, dtype) if draw.rng.random() < 0.1 and dtype.kind != "b" else None
        return np.asanyarray(draw.place(draw.values(own, dtype))) if inside is None else inside

    count = draw.fixed("sources", [2, 3, 5, 70])
    several = [source() for _ in range(count if math.prod(shape) * count < 100_000 else 2)]
    return {"dst": dst, "src": draw.pick(*several[:2], several[0], several, [dst, several[0]], 1), "op": op}


def adjacent_difference(draw):
    op, shape = draw.op([op for op in UFUNCS if (op, draw.dtype.kind) != ("subtract", "b")], tuples=False), draw.shape()
    return {"x": draw.x(shape), "op": op, "axis": draw.axis(len(shape)), "reverse": draw.pick(False, True)}


def rolling(draw):
    op = draw.op(["sum", "mean", "min", "max", "var", "std"], users=False)
    window = draw.pick(*LENGTHS[:-2], int(draw.rng.integers(1, 80)))
    shape = draw.shape(most=draw.pick(3000, 30_000, 300_000) // window + 2 * window)
    least = draw.pick(1, int(draw.rng.integers(window)) + 1) if draw.flag("min_count") else None
    given = {"x": draw.x(shape), "op": op, "window": draw.whole(window), "axis": draw.axis(len(shape))}
    return given | {"min_count": least, "center": draw.pick(False, True)} | draw.options(op, "ddof", "dtype=")


def reduce_window(draw):
    op = draw.op(["max", "min", "absmax", "sum", "mean"], users=False)
    sizes = [draw.pick(*[draw.fixed("size", [2, 3, 3, 5])] * 30, *LENGTHS[: 24 - 9 * at]) for at in range(2)] + [2]
    shape = draw.shape(most=max(100, draw.pick(10_000, 100_000, 1_000_000) // math.prod(sizes)))
    axes = draw.pick(draw.axes(len(shape))[:3], tuple(range(len(shape)))[-2:])
    given = {"x": draw.x(shape), "op": op, "axis": axes}
    given["window"] = [min(size, shape[axis] + 1) for axis, size in zip(axes, sizes, strict=False)]
    given["strides"] = draw.pick(*[draw.fixed("strides", [1, 1, 2, 3])] * 4, [draw.pick(1, 2, 3, 9) for _ in axes])
    given["dilation"] = draw.pick(1, 1, 1, 1, 2, [draw.pick(1, 2, 7) for _ in axes])
    given["padding"] = draw.pick(0, 1, "same", "same", "valid", [(draw.pick(0, 1, 9), draw.pick(0, 2)) for _ in axes])
    given["mode"] = draw.pick(*["constant"] * 5, "edge", "reflect", "symmetric", "wrap")
    given["fill"] = draw.pick(None, None, 0, 1) if given["mode"] == "constant" else None
    return given | {"count_include_pad": not draw.flag("pad")} | draw.options(op, "skipna", "dtype=")


def _along(draw, names, most=None):
    """The first arguments of a call along one axis, and that axis's length."""
    op, shape = draw.op(names), draw.shape(most=most and draw.pick(300, 3000, most))
    axis = draw.axis(len(shape))
    return {"x": draw.x(shape, op), "op": op, "axis": axis}, shape[axis]


def scan(draw):
    given, _ = _along(draw, [*TAKE_INITIAL[:4], "last"])
    return given | draw.options(given["op"], "exclusive", "reverse", "skipna", "initial", "dtype=")


def segment_scan(draw):
    given, length = _along(draw, [*TAKE_INITIAL[:4], "last"], 40_000)
    given["offsets"] = draw.positions(draw.offsets(length))
    return given | draw.options(given["op"], "exclusive", "skipna", "initial", "dtype=")


def scan_by_key(draw):
    given, length = _along(draw, [*TAKE_INITIAL[:4], "last"], 40_000)
    return given | draw.keys(length) | draw.options(given["op"], "exclusive", "skipna", "initial", "dtype=")


def segment_reduce(draw):
    given, length = _along(draw, OPS, 150_000)
    offsets = draw.offsets(length)
    if draw.flag("ends"):
        offsets = draw.rng.permutation(offsets)
        given["ends"] = draw.positions(np.minimum(length, offsets + draw.rng.choice(LENGTHS[:22], len(offsets)) - 1))
    given["offsets"] = draw.positions(offsets)
    return given | draw.options(given["op"], "skipna", "initial", "ddof", "dtype=")


def reduce_by_key(draw):
    given, length = _along(draw, OPS, 150_000)
    return given | draw.keys(length) | draw.options(given["op"], "skipna", "ddof", "dtype=")


def run_length(draw):
    return draw.keys(*draw.shape([1]))


def _to_order(draw):
    order, values = draw.fixed("order", ["ascending", "descending"] * 2 + [is_larger]), draw.values(draw.shape([1]))
    if len(values) and draw.rng.random() < 0.4:  # many ties
        values = draw.rng.choice(values[: draw.pick(1, 2, 10, 300)], len(values))
    values = values[values == values] if callable(order) else values
    return order, values, oracles.sort(values, order)[0].values


def sort(draw):
    order, values, ordered = _to_order(draw)
    return {"x": draw.place(draw.pick(values, values, ordered, ordered[::-1], np.roll(ordered, 1))), "order": order}


def merge(draw):
    (order, _, a), (_, _, b) = _to_order(draw), _to_order(draw)
    return {"a": draw.place(a), "b": draw.place(b, "b"), "order": order}


CASES = {
    case.__name__: case
    for case in (
        *(reduce, kernel, block_reduce, combine, adjacent_difference, rolling, reduce_window),
        *(scan, segment_scan, scan_by_key, segment_reduce, reduce_by_key, run_length, sort, merge),
    )
} | {"argsort": sort}
