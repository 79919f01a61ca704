"""In-place `combine`, in cache and from memory, with one source and with several."""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import numpy as np

from bench import peers
from bench.inputs import KB, MB, NARROW, Array, draw_array, pick, size_label, vector
from bench.model import OURS, Call, Case, Family

_UFUNCS = {"sum": "add", "subtract": "subtract", "min": "minimum", "max": "maximum"}


def _case(op: str, dst: Array, label: str, sources: int = 1, source_type: str | None = None) -> Case:
    srcs = [dataclasses.replace(dst, dtype=source_type or dst.dtype, seed=1 + i) for i in range(sources)]
    name = f"{op} {label}" + f" from {source_type}" * bool(source_type) + f" {sources} sources" * (sources > 1)
    return Case(name, (dst, *srcs), {"op": op}, in_place=True)


def _sized(op: str, dtype: str, nbytes: int, sources: int = 1, source_type: str | None = None) -> Case:
    return _case(op, vector(nbytes, dtype), f"{dtype} {size_label(nbytes)}", sources, source_type)


def _draw(rng: np.random.Generator) -> Case:
    dst = draw_array(rng, ranks=(1, 1, 2, 3), max_bytes=16 * MB)
    return _case(pick(rng, tuple(_UFUNCS)), dst, str(dst), pick(rng, (1, 1, 1, 2, 5)))


def _reference(case: Case, *arrays: np.ndarray) -> np.ndarray:
    wide = [x.astype(np.float32) if x.dtype.name in NARROW else x for x in arrays]
    return functools.reduce(getattr(np, _UFUNCS[case.params["op"]]), wide).astype(arrays[0].dtype)


def _ours(case: Case, dst: np.ndarray, *srcs: np.ndarray) -> Call:
    from dispatch import combine

    return functools.partial(combine, dst, srcs if len(srcs) > 1 else srcs[0], case.params["op"])


def _in_turn(function: Callable[..., object], dst: object, srcs: list) -> Call:
    """Fold each source into `dst` with a function shaped like a ufunc."""

    def call() -> object:
        for src in srcs:
            function(dst, src, out=dst)
        return dst

    return call


def _numpy(case: Case, dst: np.ndarray, *srcs: np.ndarray) -> Call:
    return _in_turn(getattr(np, _UFUNCS[case.params["op"]]), dst, list(srcs))


def _torch(case: Case, dst: np.ndarray, *srcs: np.ndarray) -> Iterator[Call]:
    import torch

    call = _in_turn(getattr(torch, _UFUNCS[case.params["op"]]), peers.to_torch(dst), list(map(peers.to_torch, srcs)))
    return peers.torch_threads(call, dst.nbytes)


def _jax(case: Case, dst: np.ndarray, *srcs: np.ndarray) -> Call:
    import jax

    ufunc = getattr(jax.numpy, _UFUNCS[case.params["op"]])
    # Donating the first buffer is how JAX works in place.
    step = jax.jit(lambda *arrays: functools.reduce(ufunc, arrays), donate_argnums=0)
    state, operands = peers.to_jax(dst).copy(), [peers.to_jax(src) for src in srcs]

    def call() -> object:
        nonlocal state
        state = step(state, *operands).block_until_ready()
        return state

    return call


def _numkong(case: Case, dst: np.ndarray, *srcs: np.ndarray) -> Call:
    import numkong

    peers.require(case.params["op"] == "sum" and dst.flags.c_contiguous and srcs[0].dtype == dst.dtype)
    return _in_turn(numkong.add, numkong.Tensor(dst), [numkong.Tensor(src) for src in srcs])


FAMILY = Family(
    title="In-place combine",
    cases=[
        *[_sized("sum", dtype, 32 * KB) for dtype in ("float32", "bfloat16")],
        *[_sized(op, dtype, 256 * KB) for dtype in ("float32", *NARROW, "int32") for op in ("sum", "max")],
        _sized("sum", "float32", 256 * KB, source_type="bfloat16"),
        *[_sized("sum", dtype, 4 * MB) for dtype in ("float64", "float32", *NARROW[:3])],
        *[_sized("sum", dtype, 4 * MB, sources=4) for dtype in ("float32", "bfloat16")],
        *[_sized("sum", dtype, 64 * MB) for dtype in ("float32", "bfloat16")],
    ],
    contenders={OURS: _ours, "numpy": _numpy, "torch": _torch, "jax": _jax, "numkong": _numkong},
    reference=_reference,
    draw=_draw,
    note="A size is that of `dst`; GB/s counts `dst` and the sources.",
)
