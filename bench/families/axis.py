"""`reduce` along axes: square, tall, wide, 3-d and 4-d arrays, missing values and sorted input."""

import numpy as np

from bench import reductions
from bench.inputs import FLOATS, Array, ascending, draw_array, pick
from bench.model import OURS, Case, Family
from bench.reductions import case

_SQUARE, _TALL, _WIDE = (1000, 1000), (300_000, 3), (8, 125_000)
_VOLUME, _BATCH = (100, 100, 100), (16, 64, 28, 28)


def _cases() -> list[Case]:
    def grid(x: Array, ops: tuple[str, ...], axes: tuple[reductions.Axis, ...], skipna: bool = False) -> list[Case]:
        return [case(op, x, axis, skipna) for op in ops for axis in axes]

    ordered = Array(_SQUARE, fill=ascending)
    return [
        *grid(Array(_SQUARE), ("sum", "max", "argmax", "var"), (0, 1)),
        *grid(Array(_SQUARE), ("mean", "max", "argmax"), (0, 1), skipna=True),
        *[case("argmax", ordered, axis, label=f"{ordered} sorted") for axis in (0, 1, None)],
        *grid(Array(_SQUARE, "float64"), ("mean", "argmax"), (0, 1)),
        *grid(Array(_SQUARE, "float64"), ("sum", "var"), (0, 1), skipna=True),
        *grid(Array(_SQUARE, "bfloat16"), ("sum", "max"), (0, 1)),
        *grid(Array(_SQUARE, layout="F"), ("sum",), (0, 1)),
        *grid(Array((100, 100)), ("sum", "max"), (0, 1)),
        *grid(Array(_TALL), ("sum", "max", "argmax"), (0, 1)),
        *grid(Array(_TALL), ("mean",), (0, 1), skipna=True),
        *grid(Array(_WIDE), ("sum", "argmax"), (0, 1)),
        *grid(Array(_VOLUME), ("sum", "max"), (0, 1, 2)),
        *grid(Array((720, 1280, 3), "uint8"), ("mean", "max"), ((0, 1), 2)),
        *grid(Array(_BATCH), ("mean",), (0, 1, 2, 3, (2, 3))),
        *grid(Array(_BATCH), ("var",), ((0, 2, 3),)),
        *grid(Array((4096, 8192)), ("sum", "max"), (0, 1)),
    ]


def _draw(rng: np.random.Generator) -> Case:
    x = draw_array(rng, ranks=(2, 2, 2, 3, 3, 4))
    op = pick(rng, ("sum", "mean", "min", "max", "minmax", "absmax", "argmin", "argmax", "var", "std"))
    positional = op.startswith("arg")
    count = 1 if positional else int(rng.integers(1, len(x.shape)))
    axes = tuple(sorted(map(int, rng.choice(len(x.shape), count, replace=False))))
    # A short axis would have an all-NaN stretch somewhere, which has no index.
    skipna = x.dtype in FLOATS and rng.random() < 0.3 and not (positional and x.shape[axes[0]] < 8)
    return case(op, x, axes[0] if count == 1 else axes, bool(skipna))


FAMILY = Family(
    title="Axis reductions",
    cases=_cases(),
    contenders={
        OURS: reductions.ours,
        "numpy": reductions.numpy_,
        "torch": reductions.torch_,
        "jax": reductions.jax_,
        "bottleneck": reductions.bottleneck_,
        "numbagg": reductions.numbagg_,
        "numkong": reductions.numkong_,
    },
    reference=reductions.reference,
    draw=_draw,
    note="With `skipna`, 1% of the values are NaN. Bottleneck and numbagg always skip NaN, and run in every case.",
)
