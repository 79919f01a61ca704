"""Segment lengths for the families of segments and keys."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Offsets:
    """CSR offsets over `length` elements. Lengths are Poisson about `mean`, or Pareto if `skewed`, and never zero."""

    length: int
    mean: int
    skewed: bool = False

    def __str__(self) -> str:
        return f"{'skewed, ' * self.skewed}about {self.mean}"

    def __call__(self) -> np.ndarray:
        rng, count = np.random.default_rng(1), 4 * self.length // self.mean + 16
        extra = rng.pareto(1.2, count) * (self.mean - 1) / 4 if self.skewed else rng.poisson(self.mean - 1, count)
        ends = np.cumsum(1 + extra.astype(np.int64))
        return np.concatenate([[0], ends[ends < self.length], [self.length]])


@dataclass(frozen=True)
class Keys:
    """Keys whose runs are the segments of `offsets`. They ascend, as far as their type allows."""

    offsets: Offsets
    dtype: str = "int64"

    def __call__(self) -> np.ndarray:
        lengths = np.diff(self.offsets())
        return np.repeat(np.arange(len(lengths)), lengths).astype(self.dtype)
