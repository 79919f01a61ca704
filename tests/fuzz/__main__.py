"""Each call must give the right result, or a clear error with nothing written. The exit status says if all did."""

import argparse
import collections
import faulthandler
import inspect
import itertools
import re
import resource
import sys
import time
import traceback
import warnings
from contextlib import nullcontext

import ml_dtypes
import numpy as np

import dispatch
from kernels.vector import leaves
from tests.fuzz import oracles
from tests.fuzz.cases import CASES, NONSENSE, Draw
from tests.fuzz.memory import fenced_allocations
from tests.reference import Expected, assert_meets
from tests.support import FLOATS

_HANG_SECONDS = 40
_TYPES_BY_SIZE = {
    1: ["i1", "S1", "V1", ml_dtypes.float8_e4m3fnuz, ml_dtypes.int4],
    2: ["u2", ">i2", "V2"],
    4: ["i4", ">u4", "U1"],
    8: ["u8", ">i8", "m8[s]", "c8"],
}
_LAZY = ("reduce", "scan", "rolling", "reduce_window")
# NumPy's calls refuse such flags and lists in the same words.
_NUMPYS_OWN = "truth value of an|setting an array element with a sequence"


def brief(value):
    if isinstance(value, np.ndarray):
        return f"<{type(value).__name__} {value.dtype} {value.shape!s:.60} by {value.strides!s:.60}>"
    if isinstance(value, tuple | list):
        return f"{type(value).__name__}({', '.join(map(brief, value[:4]))}{', ...' * (len(value) > 4)})"
    return repr(value)[:70]


def expectation(name, given):
    """A list of Expected; None if the call must be refused; or `...` if it is too large to work out."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return getattr(oracles, name)(**given)
    except MemoryError:
        return ...
    except Exception:
        return None


def an_out(draw, expected):
    def one(values, dtype, _):
        dtype = np.dtype(np.float64) if dtype in FLOATS and draw.rng.random() < 0.1 else dtype
        inside = draw.arena.overlapping(values.shape, dtype) if len(expected) == 1 and draw.rng.random() < 0.3 else None
        return draw.place(np.ones(values.shape, dtype), "out", writable=True) if inside is None else inside

    outs = tuple(itertools.starmap(one, expected))
    return outs if len(outs) > 1 else outs[0]


def near_misses(draw, value):
    """What a cache of earlier calls, or a careless check, could take for `value`."""
    if isinstance(value, np.ndarray) and value.ndim:
        frozen, retyped = value.view(), value.view(draw.pick(*_TYPES_BY_SIZE[value.itemsize]))
        frozen.flags.writeable = False
        inside = draw.arena.overlapping(value.shape, value.dtype) if value.dtype.kind != "b" else value
        bits = value.view(f"u{value.itemsize}")  # which, unlike a narrow float, NumPy can give new strides
        shared = np.lib.stride_tricks.as_strided(bits, strides=(0, *value.strides[1:])).view(value.dtype)
        views = [value[1:], value.T, value[::-1], value[:0], frozen, retyped, inside]
        return [*views, np.ma.array(value), (value, value), shared]
    if isinstance(value, tuple | list) and value:
        last = draw.pick(*NONSENSE, *near_misses(draw, value[-1]) * 20)
        return [value[1:], (*value, value[0]), type(value)([*value[:-1], last]), (value[0],) * len(value)]
    if isinstance(value, int | np.integer) and abs(int(value)) < 1 << 30:
        return [float(value), -float(value), bool(value), np.array(value), int(value) + 1, int(value) - 1]
    return []


def spoil(draw, given, parameters):
    argument = draw.pick(*parameters, *given)
    value = given.get(argument)
    if argument in ("offsets", "ends", "a", "b") and isinstance(value, np.ndarray) and value.flags.writeable:
        with np.errstate(all="ignore"):
            value[draw.rng.integers(len(value) + 1) :][:1] = np.array(draw.pick(-1, 1, 2**31, 2**62)).astype(
                value.dtype
            )
    elif argument == "op" and inspect.isfunction(value) and draw.rng.random() < 0.5:
        given["op"] = dispatch.Operator(value, identity=draw.pick(*NONSENSE))
    else:
        given[argument] = draw.pick(*draw.pick(NONSENSE, near_misses(draw, value) or NONSENSE))


def perform(name, given, lazy):
    if name == "kernel":
        return dispatch.kernel(given["op"], given["dtype"])(given["x"])
    if lazy:
        import dask
        import dask.array as da

        x = da.from_array(given["x"], lazy, name=False, asarray=False)
        return dask.compute(getattr(dispatch, name)(**given | {"x": x}), scheduler="synchronous")[0]
    return getattr(dispatch, name)(**given)


def check(results, expected, *, written):
    for result, (values, dtype, slack) in zip(results, expected, strict=True):
        assert result.shape == values.shape, f"the shape is {result.shape}, not {values.shape}"
        if written:
            with np.errstate(all="ignore"):
                if slack is None:
                    values, dtype = values.astype(dtype), result.dtype.newbyteorder("=")
                result = result.astype(dtype)
        assert_meets(result.ravel(), Expected(values.ravel(), dtype, slack if slack is None else slack.ravel()))


def calls(name, draw, options):
    """(arguments, whether they are sound): a sound call, the same again on other values, and then spoilt ones."""
    given, parameters = CASES[name](draw), inspect.signature(getattr(dispatch, name)).parameters
    if "out" in parameters and draw.rng.random() < 0.3 and isinstance(expected := expectation(name, given), list):
        given["out"] = an_out(draw, expected)
    elif options.dask and name in _LAZY and type(x := given["x"]) is np.ndarray and draw.rng.random() < 0.2:
        chunks = tuple(max(1, -(-length // draw.pick(1, 2, 3))) for length in x.shape)
        yield given | {"chunks": chunks if x.ndim < 5 else None}, True
    given |= {"target": draw.fixed("target", dispatch.targets()), "threads": draw.pick(1, 2, 2, 3)}
    yield given, True
    if draw.rng.random() < 0.3:
        for array in (given.get(argument) for argument in ("x", "keys", "src")):
            if isinstance(array, np.ndarray) and array.flags.writeable:
                array[...] = draw.rng.permutation(array.ravel()).reshape(array.shape)
        yield given, True
    for _ in range(2):
        spoil(draw, spoilt := dict(given), parameters)
        yield spoilt, False
        if "offsets" in given or "a" in given:  # which may have been spoilt in place
            return


def trial(name, given, sound, draw, options):
    """Make one call, and say how it ended."""
    given = dict(given)
    settings, lazy = {key: given.pop(key, None) for key in ("target", "threads")}, given.pop("chunks", None)
    expected = expectation(name, {key: value for key, value in given.items() if key != "out"})
    target = given.get("dst" if name == "combine" else "out")
    outs = [np.asarray(each) for each in leaves(target) if hasattr(each, "itemsize")]
    if name == "combine" and isinstance(target, memoryview) and expected not in (None, ...):
        outs = [np.frombuffer(target, expected[0].dtype if given["dtype"] is None else given["dtype"])]
    before, originals = draw.arena.contents(), [each.copy() for each in outs]
    try:
        with dispatch.use(**settings), fenced_allocations() if options.fence else nullcontext():
            result = perform(name, given, lazy)
    except (TypeError, ValueError, MemoryError) as error:
        assert draw.arena.contents() == before, "a refused call wrote"
        assert [each.tobytes() for each in outs] == [each.tobytes() for each in originals], "a refused call wrote"
        has_results = isinstance(expected, list) and expected[-1].values.size
        assert not (sound and has_results), "a sound call was refused"
        names = "|".join([*given, *settings, "axis", "identity", "fn", "function"])
        is_clear = isinstance(error, MemoryError) or re.search(rf"\b({names})\b|{_NUMPYS_OWN}", str(error))
        assert is_clear, "the error names no argument"
        return "refused"
    assert target is None or result is target, "the call did not give back its destination"
    results = [np.array(each) for each in outs or leaves(result)]
    for out, original in zip(outs, originals, strict=True):
        out[...] = original
    assert draw.arena.contents() == before, "the call wrote outside its destination"
    if expected is ...:
        return "too large to check"
    assert expected is not None or not all(each.size for each in results), "the call should have been refused"
    if expected is not None:
        check(results, expected, written=bool(outs))
    return "right"


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES), help="the calls to make; by default, all")
    parser.add_argument("--seed", type=int, default=0, help="of the first round; each later one adds 1")
    parser.add_argument("--seconds", type=float, default=0, help="go on for this long, not just one round a call")
    parser.add_argument(
        "--calls", type=int, default=50, help="sound ones in a round, which keeps to one operator and type"
    )
    parser.add_argument("--scale", type=int, default=1, help="make arrays this many times larger, up to 12 million")
    parser.add_argument("--megabytes", type=int, default=1500, help="the cap on the process's data")
    parser.add_argument("--fence", action="store_true", help="put unreadable pages after results and scratch memory")
    parser.add_argument("--dask", action="store_true", help="pass some inputs as Dask arrays")
    parser.add_argument("--verbose", action="store_true", help="print each call before making it")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (options.megabytes << 20,) * 2)
    faulthandler.enable()
    warnings.simplefilter("ignore", RuntimeWarning)

    tally, seen, stop = collections.Counter(), set(), time.monotonic() + options.seconds
    for seed in itertools.islice(itertools.count(options.seed), None if options.seconds else len(options.names)):
        name, theme = options.names[seed % len(options.names)], {}
        print(f"{name} --seed {seed}", file=sys.stderr, flush=True)  # the last such line repeats a crash or a hang
        rng = np.random.default_rng(seed)
        for _ in range(options.calls):
            if options.seconds and time.monotonic() > stop:
                break
            draw = Draw(rng, theme, options.scale)
            for given, sound in calls(name, draw, options):
                faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
                shown = f"{name} --seed {seed}: " + " ".join(f"{key}={brief(value)}" for key, value in given.items())
                if options.verbose:
                    print(shown, flush=True)
                try:
                    tally[trial(name, given, sound, draw, options)] += 1
                except Exception as error:
                    tally["FAULTS"] += 1
                    cause = error.__context__ or error
                    if (kind := (name, *traceback.extract_tb(cause.__traceback__)[-1][:2])) not in seen:
                        seen.add(kind)
                        print(f"{shown}\n  {error!r:.300}\n  {cause!r:.200} at {kind[1:]}", flush=True)
        if options.seconds and time.monotonic() > stop:
            break
    faulthandler.cancel_dump_traceback_later()
    print(dict(tally))
    sys.exit("FAULTS" in tally)


main()
