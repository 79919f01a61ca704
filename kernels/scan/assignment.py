"""What a scan's kernel is compiled for, and the part of the work that one task gets.

Arguments: the plan's table, each input, any offsets or keys, each output, the relay's memory, each part of `initial` if
there is one, and if there are segments what `read_cuts` takes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kernels.jit.routine import Task
from kernels.reduce.source import Cursor, Source
from kernels.reduce.totals import Outcome
from kernels.scan.cuts import read_cuts
from kernels.scan.plan import HALVES
from kernels.segments.tracks import Tracks
from kernels.vector import Access, Value, Var, atomics, constant, each, minimum, select, when


@dataclass(frozen=True)
class Scan:
    """What is known of a scan when its kernel is compiled."""

    source: Source
    outcome: Outcome
    exclusive: bool = False
    cuts: Access | str | None = None  # that of the offsets, or KEYED


class Assignment:
    """A task's arguments, the `group` of tracks that it works on, and its `piece` of them."""

    def __init__(self, task: Task, scan: Scan) -> None:
        self._tracks, cutters = Tracks(task, scan.source), task.integers(1 if scan.cuts else 0)
        self._outputs = each(task.pointer, scan.outcome.result)
        self.plan, self.row_strides, self.relay = self._tracks.plan, self._tracks.row_strides, task.pointer()
        self.reducer = reducer = scan.outcome.reducer
        self.exclusive, self.worker, self.seed = scan.exclusive, task.worker, None
        if scan.outcome.seeded:
            self.seed = reducer.seed(each(lambda type_: task.pointer(type_).load(), reducer.result))
        self.cuts = read_cuts(task, scan.cuts, *cutters) if scan.cuts else None

        pieces = self.plan.pieces
        self.groups = select(pieces > 1, self.plan.tracks, task.index + 1)  # a track in pieces is a group of its own
        self.group, self.piece = task.index % self.groups, constant(0)
        if not reducer.may_be_slow:
            # Pieces are taken in order, whichever thread comes, so the one before has always been begun.
            ticket = Var(task.index)
            with when(pieces > HALVES):
                ticket.value = atomics.update("add", self.relay, 1)
            self.group, self.piece = ticket.value // pieces, ticket.value % pieces

    def bounds(self, piece: Value) -> tuple[Value, Value]:
        """Where a piece starts and stops."""
        start = piece * self.plan.piece_size
        return start, minimum(start + self.plan.piece_size, self.plan.length)

    def heads_of_a_track(self) -> Iterator[Value]:
        """Loop over the positions where a scan starts afresh, in order."""
        stretches = self.cuts.stretches(constant(0), self.plan.length) if self.cuts else [(constant(0),)]
        return (start for start, *_ in stretches)

    def tracks(self) -> Iterator[tuple[Cursor, Any, Value]]:
        """Loop over the task's tracks: each one's elements, outputs and width."""
        for cursor, at, columns in self._tracks.of_group(self.group):
            yield cursor, each(lambda output, at=at: output + at, self._outputs), columns
