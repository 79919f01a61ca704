"""Loops over the bits of a word."""

from collections.abc import Iterator

from kernels.elements import INT64
from kernels.vector.flow import Var, repeat
from kernels.vector.values import Value, intrinsic


def set_bits(word: Value) -> Iterator[Value]:
    """A run-time loop over the numbers, as int64, of a uint64's set bits, from the lowest."""
    rest = Var(word)
    with repeat() as leave_if:
        bits = rest.value
        leave_if(bits == 0)
        yield intrinsic("cttz", bits, flag=True).view(INT64)
        rest.value = bits & (bits - 1)
