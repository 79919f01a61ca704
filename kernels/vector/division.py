"""Dividing many numbers by one, without the slow instruction."""

from kernels.vector.context import target
from kernels.vector.values import Value, multiply_add


def divide_whole_numbers(dividends: Value, divisor: Value) -> Value:
    """The quotients of floats that hold whole numbers. One that the type can represent comes out exact."""
    if not target().fuses_multiply_add:
        return dividends / divisor
    reciprocal = 1 / divisor
    estimate = dividends * reciprocal
    return multiply_add(multiply_add(-estimate, divisor, dividends), reciprocal, estimate)
