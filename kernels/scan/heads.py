"""Where segments begin along a row: a byte for each element, which is not zero at a segment's head."""

from typing import Protocol

from kernels.elements import UINT8, UINT64
from kernels.scan.plan import LONGEST_SHORT_ROW
from kernels.segments.offsets import Offsets
from kernels.vector import Pointer, Value, Var, constant, loop, minimum, repeat, stack, when

_SPAN = 4096  # flags that are set at a time; a multiple of every block
_CLEARED = 64


class Heads(Protocol):
    """Flags for the blocks of a stretch, which are asked for in order."""

    def rewind(self, start: Value) -> None:
        """Begin a stretch."""

    def flags(self, start: Value) -> Pointer:
        """The flags of the block at `start`."""


def _clear(flags: Pointer, count: Value | int) -> None:
    for at in loop(0, count, _CLEARED):
        (flags + at).store(constant(0, UINT8, _CLEARED))


class EveryRow:
    """The heads of short rows of one `length` that lie end to end."""

    def __init__(self, length: Value, block: int) -> None:
        size = LONGEST_SHORT_ROW + block
        self._flags, self._length, self._advance = stack(UINT8, size + _CLEARED), length, constant(block) % length
        self._phase = Var(0)
        _clear(self._flags, size)
        for head in loop(0, length + block, length):
            self._flags[head] = 1

    def rewind(self, start: Value) -> None:
        self._phase.value = 0

    def flags(self, start: Value) -> Pointer:
        phase = self._phase.value
        onward = (phase + self._advance).view(UINT64)
        self._phase.value = minimum(onward, onward - self._length.view(UINT64)).view(phase.type)
        return self._flags + phase


class AtOffsets:
    """The heads that `offsets` name, in a row of this `length`."""

    def __init__(self, offsets: Offsets, length: Value, block: int) -> None:
        self._offsets, self._flags, self._span = (
            offsets,
            stack(UINT8, _SPAN),
            minimum((length + (block - 1)) & -block, _SPAN),
        )
        self._next, self._origin = Var(0), Var(0)

    def rewind(self, start: Value) -> None:
        self._next.value, self._origin.value = 0, start - _SPAN
        with when(start > 0):
            self._next.value = self._offsets.segment_at(start - 1) + 1

    def flags(self, start: Value) -> Pointer:
        with when(start - self._origin.value >= _SPAN, likely=False):
            self._origin.value = start
            _clear(self._flags, self._span)
            with repeat() as leave_if:
                leave_if(self._next.value >= self._offsets.segments)
                head = self._offsets[self._next.value] - start
                leave_if(head.view(UINT64) >= _SPAN)
                self._flags[head] = 1
                self._next.value += 1
        return self._flags + (start - self._origin.value)
