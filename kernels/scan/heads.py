"""Where segments begin along a row: a bit for each element, which is set at a segment's head."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Protocol

from kernels.elements import UINT8, UINT64
from kernels.scan.plan import LONGEST_SHORT_ROW
from kernels.segments.keys import WORD_BITS, heads_in
from kernels.segments.offsets import Offsets
from kernels.vector import Pointer, Value, Var, constant, loop, minimum, repeat, select, stack, when

LONGEST_BLOCK = 256

_SPAN = 4096  # flags that are set at a time; a multiple of every block


class Heads(Protocol):
    """Flags for the blocks of a stretch, which are asked for in order and are multiples of 8 long."""

    def rewind(self, start: Value) -> None:
        """Begin a stretch."""

    def flags(self, start: Value) -> Pointer:
        """The bytes that hold the flags of the block at `start`. A word may be read from any of them."""


class _Bits:
    """Room for `count` bits, which are set in ascending order. Reading a word back to change it would stall."""

    def __init__(self, count: int) -> None:
        self._size = count // WORD_BITS + 2
        self.words = stack(UINT64, self._size)
        self._word, self._place = Var(constant(0, UINT64)), Var(0)

    def clear(self) -> None:
        self.words.store(constant(0, UINT64, self._size))
        self._word.value = 0

    def set(self, bit: Value) -> None:
        before = select(bit >> 6 == self._place.value, self._word.value, 0)
        self._word.value, self._place.value = before | 1 << (bit & (WORD_BITS - 1)).view(UINT64), bit >> 6
        self.words[bit >> 6] = self._word.value


class EveryRow:
    """The heads of at most so many short `rows` that lie end to end. Their flags repeat after `length` bytes."""

    def __init__(self, length: Value, rows: Value, block: int, in_a_row: Callable[[], Iterable[Value]]) -> None:
        self._bits, self._length = _Bits(9 * LONGEST_SHORT_ROW + block), length
        self._phase, self._advance = Var(0), constant(block // 8) % length
        self._bits.clear()
        for row in loop(0, minimum(8 * length + block, rows * length), length):
            for head in in_a_row():
                self._bits.set(row + head)

    def rewind(self, start: Value) -> None:
        self._phase.value = 0

    def flags(self, start: Value) -> Pointer:
        phase = self._phase.value
        onward = (phase + self._advance).view(UINT64)
        self._phase.value = minimum(onward, onward - self._length.view(UINT64)).view(phase.type)
        return self._bits.words.view(UINT8) + phase


class _Spans(ABC):
    """Flags that are set a span at a time. Rows that fit in one span share it."""

    def __init__(self) -> None:
        self._bits, self._origin = _Bits(_SPAN), Var(-_SPAN)

    def rewind(self, start: Value) -> None:
        with when(start != self._origin.value):
            self._origin.value = start - _SPAN
            self._seek(start)

    def flags(self, start: Value) -> Pointer:
        with when(start - self._origin.value >= _SPAN, likely=False):
            self._origin.value = start
            self._bits.clear()
            self._fill(start)
        return self._bits.words.view(UINT8) + ((start - self._origin.value) >> 3)

    def _seek(self, start: Value) -> None:  # noqa: B027 (only some need it)
        pass

    @abstractmethod
    def _fill(self, start: Value) -> None: ...


class AtOffsets(_Spans):
    """The heads that `offsets` name."""

    def __init__(self, offsets: Offsets) -> None:
        super().__init__()
        self._offsets, self._next = offsets, Var(0)

    def _seek(self, start: Value) -> None:
        self._next.value = 0
        with when(start > 0):
            self._next.value = self._offsets.segment_at(start - 1) + 1

    def _fill(self, start: Value) -> None:
        with repeat() as leave_if:
            leave_if(self._next.value >= self._offsets.segments)
            head = self._offsets[self._next.value] - start
            leave_if(head.view(UINT64) >= _SPAN)
            self._bits.set(head)
            self._next.value += 1


class AfterEnds(_Spans):
    """The heads that follow the bits of `mark_runs`. A stretch starts at a multiple of a word's bits."""

    def __init__(self, ends: Pointer, length: Value) -> None:
        super().__init__()
        self._ends, self._length = ends, length

    def _fill(self, start: Value) -> None:
        for at in loop(0, minimum(self._length - start, _SPAN), WORD_BITS):
            self._bits.words[at >> 6] = heads_in(self._ends, (start + at) >> 6)
