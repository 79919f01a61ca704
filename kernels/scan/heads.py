"""Where segments begin along a row: a byte for each element, which is not zero at a segment's head."""

from abc import ABC, abstractmethod
from typing import Protocol

from kernels.elements import UINT8, UINT64
from kernels.scan.plan import LONGEST_SHORT_ROW
from kernels.segments.keys import WORD_BITS, heads_in
from kernels.segments.offsets import Offsets
from kernels.vector import Pointer, Value, Var, constant, loop, minimum, repeat, shuffle, stack, when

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


class _Spans(ABC):
    """Flags that are set a span at a time, in a row of this `length`."""

    def __init__(self, length: Value, block: int) -> None:
        self._flags, self._span = stack(UINT8, _SPAN), minimum((length + (block - 1)) & -block, _SPAN)
        self._length, self._origin = length, Var(0)

    def rewind(self, start: Value) -> None:
        self._origin.value = start - _SPAN

    def flags(self, start: Value) -> Pointer:
        with when(start - self._origin.value >= _SPAN, likely=False):
            self._origin.value = start
            self._fill(start)
        return self._flags + (start - self._origin.value)

    @abstractmethod
    def _fill(self, start: Value) -> None: ...


class AtOffsets(_Spans):
    """The heads that `offsets` name."""

    def __init__(self, offsets: Offsets, length: Value, block: int) -> None:
        super().__init__(length, block)
        self._offsets, self._next = offsets, Var(0)

    def rewind(self, start: Value) -> None:
        super().rewind(start)
        self._next.value = 0
        with when(start > 0):
            self._next.value = self._offsets.segment_at(start - 1) + 1

    def _fill(self, start: Value) -> None:
        _clear(self._flags, self._span)
        with repeat() as leave_if:
            leave_if(self._next.value >= self._offsets.segments)
            head = self._offsets[self._next.value] - start
            leave_if(head.view(UINT64) >= _SPAN)
            self._flags[head] = 1
            self._next.value += 1


class AfterEnds(_Spans):
    """The heads that follow the bits of `mark_runs`. A stretch starts at a multiple of a word's bits."""

    def __init__(self, ends: Pointer, length: Value, block: int) -> None:
        super().__init__(length, block)
        self._ends = ends

    def _fill(self, start: Value) -> None:
        own_bit = constant([1 << lane % 8 for lane in range(WORD_BITS)], UINT8)
        for at in loop(0, self._span, WORD_BITS):
            word = heads_in(self._ends, minimum(start + at, self._length) >> 6)
            (self._flags + at).store(shuffle([lane // 8 for lane in range(WORD_BITS)], word.view(UINT8)) & own_bit)
