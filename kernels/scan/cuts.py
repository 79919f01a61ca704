"""Where a scan starts afresh: at offsets, or after each run of keys."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from kernels.elements import INT64
from kernels.jit.routine import Task
from kernels.scan.heads import AfterEnds, AtOffsets, Heads
from kernels.segments.keys import WORD_BITS, heads_in, read_ends, start_of_run
from kernels.segments.offsets import Offsets
from kernels.vector import Access, Pointer, Value, Var, intrinsic, maximum, minimum, repeat, when

KEYED = "keyed"  # in place of the offsets' Access: the segments are the runs that `mark_runs` has marked


class Cuts(Protocol):
    """The segments of an axis. A head is a segment's first position."""

    def last_head(self, start: Value, stop: Value) -> Value:
        """The last head before `stop`, or any position before `start` if that is where it lies."""

    def stretches(self, start: Value, stop: Value) -> Iterator[tuple[Value, Value, Value]]:
        """Loop over the parts of segments from `start` to `stop`: the bounds of each, and whether it has the head."""

    def heads(self, length: Value) -> Heads:
        """Flags for an axis of this `length`."""


def read_cuts(task: Task, form: Access | str, address: Value) -> Cuts:
    """For the offsets at `address`, take the arguments of `Offsets.read`. If KEYED, take the scratch of `mark_runs`."""
    return (
        _ByOffsets(Offsets.read(task, [form], [address])[0]) if isinstance(form, Access) else _ByKeys(read_ends(task))
    )


@dataclass(frozen=True, eq=False)
class _ByOffsets:
    offsets: Offsets

    def last_head(self, start: Value, stop: Value) -> Value:
        return self.offsets[self.offsets.segment_at(stop - 1)]

    def stretches(self, start: Value, stop: Value) -> Iterator[tuple[Value, Value, Value]]:
        offsets = self.offsets
        first, segment = Var(start), Var(offsets.segment_at(start))
        with repeat() as leave_if:
            leave_if((first.value >= stop) | (segment.value >= offsets.segments))
            end = maximum(first.value, minimum(offsets[segment.value + 1], stop))
            yield first.value, end, offsets[segment.value] == first.value
            first.value, segment.value = end, segment.value + 1

    def heads(self, length: Value) -> Heads:
        return AtOffsets(self.offsets)


@dataclass(frozen=True, eq=False)
class _ByKeys:
    ends: Pointer

    def last_head(self, start: Value, stop: Value) -> Value:
        return start_of_run(self.ends, stop - 1, start)

    def stretches(self, start: Value, stop: Value) -> Iterator[tuple[Value, Value, Value]]:
        first = Var(start)
        with repeat() as leave_if:
            at = first.value
            leave_if(at >= stop)
            end = Var(at)
            with repeat() as found_if:
                found_if(end.value >= stop)
                rest = self.ends[end.value >> 6] >> (end.value & (WORD_BITS - 1)).view(self.ends.type)
                before = end.value
                end.value = (before | (WORD_BITS - 1)) + 1
                with when(rest != 0):
                    end.value = before + intrinsic("cttz", rest, flag=True).view(INT64) + 1
                found_if(rest != 0)
            is_head = heads_in(self.ends, at >> 6) >> (at & (WORD_BITS - 1)).view(self.ends.type) & 1 != 0
            yield at, minimum(end.value, stop), is_head
            first.value = end.value

    def heads(self, length: Value) -> Heads:
        return AfterEnds(self.ends, length)
