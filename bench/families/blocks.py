"""`block_reduce`: binning, and the scales of a float8 quantiser."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bench import peers, reductions
from bench.inputs import FLOATS, Array, pick
from bench.model import OURS, Call, Case, Contender, Family


def _case(op: str, x: Array, block: tuple[int, ...]) -> Case:
    return Case(f"{op} {x} in {'x'.join(map(str, block))}", (x,), {"op": op, "block": block}, tolerance=1e-5)


def _as_tiles(case: Case, x: np.ndarray) -> tuple[Case, np.ndarray]:
    """The same work as the others write it: a reshape, and a reduction over the axes within a tile."""
    block = case.params["block"]
    tiled = x.reshape([part for length, size in zip(x.shape, block, strict=True) for part in (length // size, size)])
    tiled = tiled.squeeze(tuple(2 * axis + 1 for axis, size in enumerate(block) if size == 1))
    sizes = [size > 1 for size in block]
    within = tuple(axis + sum(sizes[: axis + 1]) for axis in range(len(block)) if sizes[axis])
    return Case(case.name, params={"op": case.params["op"], "axis": within, "skipna": False}), tiled


def _tiled(contender: Contender) -> Contender:
    def on_tiles(case: Case, x: np.ndarray) -> Iterator[Call]:
        made = contender(*_as_tiles(case, x))
        yield from [made] if callable(made) else made

    return on_tiles


def _reference(case: Case, x: np.ndarray) -> Any:
    return reductions.reference(*_as_tiles(case, x))


def ours(case: Case, x: np.ndarray) -> Call:
    from dispatch import block_reduce

    op, block = case.params["op"], case.params["block"]
    return lambda: block_reduce(x, op, block)


def cv2_(case: Case, x: np.ndarray) -> Call:
    import cv2

    (rows, columns, *channels), op = case.params["block"], case.params["op"]
    peers.require(op == "mean" and x.dtype.name in FLOATS[:2] and channels in ([], [1]))
    return lambda: cv2.resize(x, (x.shape[1] // columns, x.shape[0] // rows), interpolation=cv2.INTER_AREA)


def _draw(rng: np.random.Generator) -> Case:
    block = (pick(rng, (1, 2, 3, 4, 8, 16, 32, 128)), pick(rng, (2, 3, 4, 5, 8, 16, 32, 64, 128)))
    shape = tuple(size * max(1, int(2 ** rng.uniform(7, 11)) // size) for size in block)
    if rng.random() < 0.25:  # an image with its channels last
        block, shape = (*block, 1), (*shape, pick(rng, (2, 3, 3, 4)))
    x = Array(shape, pick(rng, (*FLOATS[:4], "uint8", "int16")))
    return _case(pick(rng, ("sum", "mean", "max", "absmax", "var")), x, block)


FAMILY = Family(
    title="Blocks",
    cases=[
        *[
            _case("absmax", Array((2048, 2048), dtype), block)
            for dtype in ("bfloat16", "float32")
            for block in ((1, 32), (1, 128), (128, 128))
        ],
        *[_case("mean", Array((1080, 1920)), (size, size)) for size in (2, 3, 8)],
        _case("mean", Array((720, 1280, 3)), (2, 2, 1)),
        _case("sum", Array((1024, 1024), "uint16"), (4, 4)),
    ],
    contenders={
        OURS: ours,
        "numpy": _tiled(reductions.numpy_),
        "torch": _tiled(reductions.torch_),
        "jax": _tiled(reductions.jax_),
        "cv2": cv2_,
    },
    reference=_reference,
    draw=_draw,
    note="NumPy, PyTorch and JAX reshape and reduce; OpenCV resizes with `INTER_AREA`.",
)
