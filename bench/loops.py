"""The plain `@njit` loops that a Numba user would write."""

import numpy as np
from numba import njit


@njit(cache=True)
def total(x: np.ndarray, start: float) -> float:
    for value in x:
        start += value
    return start


@njit(cache=True)
def product(x: np.ndarray, start: float) -> float:
    for value in x:
        start *= value
    return start


@njit(cache=True)
def largest(x: np.ndarray) -> float:
    best = x[0]
    for value in x:
        best = max(best, value)
    return best


@njit(cache=True)
def smallest(x: np.ndarray) -> float:
    best = x[0]
    for value in x:
        best = min(best, value)
    return best


@njit(cache=True)
def extremes(x: np.ndarray) -> tuple[float, float]:
    low = high = x[0]
    for value in x:
        low, high = min(low, value), max(high, value)
    return low, high


@njit(cache=True)
def largest_magnitude(x: np.ndarray) -> float:
    best = abs(x[0])
    for value in x:
        best = max(best, abs(value))
    return best


@njit(cache=True)
def first(x: np.ndarray) -> float:
    return x[0]
