"""Compare a contender's result with the reference, at a bounded number of positions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.inputs import NARROW, dtype_of

_POSITIONS = 20_011
_NUMKONG_TYPES = {"bfloat16": "bfloat16", "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}


@dataclass(frozen=True)
class Digest:
    """Evenly spread values of one array of a result, small enough to send between processes."""

    values: np.ndarray
    size: int
    nbytes: int
    eps: float


def digest(result: Any) -> list[Digest]:
    """One digest for each array or scalar in `result`, whichever library made it."""
    if isinstance(result, tuple):
        return [each for part in result for each in digest(part)]
    array = np.atleast_1d(_to_numpy(result))
    positions = np.linspace(0, array.size - 1, min(array.size, _POSITIONS)).astype(np.intp)
    values = array[np.unravel_index(positions, array.shape)]
    eps = 0.0
    if array.dtype.name in NARROW:
        import ml_dtypes

        values, eps = values.astype(np.float32), float(ml_dtypes.finfo(dtype_of(array.dtype.name)).eps)
    return [Digest(values.astype(np.longdouble), array.size, array.nbytes, eps)]


def _to_numpy(result: Any) -> np.ndarray:
    library = type(result).__module__.partition(".")[0]
    if library == "torch":
        narrow = result.is_floating_point() and result.element_size() < 4
        return (result.float() if narrow else result).numpy()
    if library == "numkong" and result.dtype in _NUMKONG_TYPES:
        return np.asarray(result).view(dtype_of(_NUMKONG_TYPES[result.dtype]))
    return np.asarray(result)


def error(result: list[Digest], reference: list[Digest]) -> float:
    """The largest difference over the largest finite reference value; inf if sizes, NaNs or infinities disagree."""
    if [part.size for part in result] != [part.size for part in reference]:
        return np.inf
    worst = 0.0
    for part, right in zip(result, reference, strict=True):
        finite = np.isfinite(right.values)
        if not np.array_equal(part.values[~finite], right.values[~finite], equal_nan=True):
            return np.inf
        difference = np.abs(part.values[finite] - right.values[finite]).max(initial=0)
        scale = np.abs(right.values[finite]).max(initial=0) or 1
        worst = max(worst, float(difference / scale) if np.isfinite(difference) else np.inf)
    return worst
