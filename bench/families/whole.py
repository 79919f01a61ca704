"""`reduce` over a whole array, from the first-level cache to main memory."""

import numpy as np

from bench import reductions
from bench.inputs import FLOATS, KB, MB, draw_array, pick, size_label, vector
from bench.model import OURS, Case, Family

_OPS = ("sum", "max", "min", "minmax", "absmax", "mean")
_PLAN = [
    (32 * KB, (*FLOATS[:5], "int8", "int32"), ("sum", "max")),
    (512 * KB, ("float32",), (*_OPS, "prod")),
    (512 * KB, ("bfloat16",), ("sum", "max", "minmax", "absmax")),
    (512 * KB, ("float64", "float16", "float8_e4m3fn", "float8_e5m2", "uint8", "int16", "int64"), ("sum", "max")),
    (8 * MB, ("float32",), ("sum", "max", "minmax")),
    (8 * MB, ("float64", "float16", "bfloat16", "float8_e4m3fn", "int32"), ("sum", "max")),
    (128 * MB, ("bfloat16",), ("sum", "absmax")),
    (500 * MB, ("float32",), ("sum", "max")),
]


def _draw(rng: np.random.Generator) -> Case:
    x = draw_array(rng, ranks=(1, 1, 1, 2, 3))
    op = pick(rng, (*_OPS, "argmax", "var", *["prod"] * (x.dtype in FLOATS[:2])))
    return reductions.case(op, x, None, bool(x.dtype in FLOATS and op != "prod" and rng.random() < 0.25))


FAMILY = Family(
    title="Whole-array reductions",
    cases=[
        reductions.case(op, vector(nbytes, dtype), label=f"{dtype} {size_label(nbytes)}")
        for nbytes, dtypes, ops in _PLAN
        for dtype in dtypes
        for op in ops
    ],
    contenders={
        OURS: reductions.ours,
        "numpy": reductions.numpy_,
        "torch": reductions.torch_,
        "jax": reductions.jax_,
        "polars": reductions.polars_,
        "numkong": reductions.numkong_,
        "numba": reductions.numba_,
        "one-accumulator": reductions.one_accumulator,
    },
    reference=reductions.reference,
    draw=_draw,
    asides=("one-accumulator",),
    note="`numba` is a plain `@njit` loop. `one-accumulator` is our own kernel with one accumulator, on one thread.",
)
