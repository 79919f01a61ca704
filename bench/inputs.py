"""Seeded input arrays, described as data, and helpers that draw such descriptions at random."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

T = TypeVar("T")
Fill = Callable[[np.random.Generator, int], np.ndarray]

KB, MB = 2**10, 2**20
NARROW = ("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
FLOATS = ("float64", "float32", *NARROW)
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
LAYOUTS = ("C", "F", "sliced", "reversed", "swapped")

# Longer default inputs repeat, with a prime period that is far beyond what a branch predictor can learn.
_PERIOD = 1_000_003


def dtype_of(name: str) -> np.dtype:
    if name in NARROW[1:]:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
    return np.dtype(name)


@dataclass(frozen=True)
class Array:
    """An input. By default floats are normal with mean 1, and integers span their type, up to 32 bits.

    `fill(rng, size)` gives other values, flat and in memory order; they are cast to `dtype`. `nans` is the share
    of NaNs. `layout` is one of `LAYOUTS`: "sliced" takes every other element of the last axis, and "swapped" is the
    other byte order.
    """

    shape: tuple[int, ...]
    dtype: str = "float32"
    layout: str = "C"
    nans: float = 0.0
    fill: Fill | None = None
    seed: int = 0

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * dtype_of(self.dtype).itemsize

    def __str__(self) -> str:
        layout = "" if self.layout == "C" else f" {self.layout}"
        return f"{self.dtype} {'x'.join(map(str, self.shape))}{layout}"

    def __call__(self) -> np.ndarray:
        return self.arrange(self.memory())

    def memory(self) -> np.ndarray:
        """The flat buffer that `arrange` makes a view of."""
        rng, dtype = np.random.default_rng(self.seed), dtype_of(self.dtype)
        size = math.prod(self.shape) * (2 if self.layout == "sliced" else 1)
        values = self.fill(rng, size) if self.fill else _default_values(rng, min(size, _PERIOD), dtype)
        values = np.asarray(values).astype(dtype)
        if self.nans:
            values[rng.random(values.size) < self.nans] = np.nan
        values = values if values.size == size else np.resize(values, size)
        return values.byteswap() if self.layout == "swapped" else values

    def arrange(self, memory: np.ndarray) -> np.ndarray:
        match self.layout:
            case "C" | "F":
                return memory.reshape(self.shape, order=self.layout)
            case "sliced":
                return memory[::2].reshape(self.shape)
            case "reversed":
                return memory.reshape(self.shape)[..., ::-1]
            case "swapped":
                return memory.view(memory.dtype.newbyteorder()).reshape(self.shape)
        raise ValueError(f"layout must be one of {LAYOUTS}, got {self.layout!r}")


def _default_values(rng: np.random.Generator, size: int, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "b":
        return rng.random(size) < 0.5
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return rng.integers(max(limits.min // 2, -(2**30)), min(limits.max, 2**31 - 1), size)
    return rng.standard_normal(size) + 1


def ascending(_: np.random.Generator, size: int) -> np.ndarray:
    return np.arange(size)


def near_one(rng: np.random.Generator, size: int) -> np.ndarray:
    """Factors whose product stays in range."""
    return np.exp(1e-4 * rng.standard_normal(min(size, _PERIOD)))


def size_label(nbytes: int) -> str:
    return f"{nbytes / MB:.4g}MB" if nbytes >= MB else f"{nbytes / KB:.4g}KB"


def vector(nbytes: int, dtype: str, fill: Fill | None = None) -> Array:
    return Array((nbytes // dtype_of(dtype).itemsize,), dtype, fill=fill)


def pick(rng: np.random.Generator, options: Sequence[T]) -> T:
    return options[rng.integers(len(options))]


def log_uniform(rng: np.random.Generator, low: float, high: float) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def draw_array(
    rng: np.random.Generator,
    dtypes: Sequence[str] = ("float32", "float64") * 3 + FLOATS + INTEGERS,
    ranks: Sequence[int] = (1, 2, 2, 3, 4),
    layouts: Sequence[str] = ("C",) * 5 + ("F", "F", "sliced", "reversed"),
    max_bytes: int = 32 * MB,
) -> Array:
    """An array of about 32 KB to `max_bytes`, with its elements shared out among the axes at random."""
    dtype, rank = pick(rng, dtypes), pick(rng, ranks)
    size = log_uniform(rng, 32 * KB, max_bytes) // dtype_of(dtype).itemsize
    shape = [max(2, round(size**share)) for share in sorted(rng.dirichlet(np.ones(rank)))[:-1]]
    shape.append(max(2, -(-size // math.prod(shape))))
    return Array(tuple(map(int, rng.permutation(shape))), dtype, pick(rng, layouts))
