"""How the pieces of one track hand their totals on, so that threads can scan it together in one pass over memory.

A piece is first reduced, which brings it into the cache. It then publishes the total up to its end, and is scanned.
The totals are merged left to right whichever thread does it, so they have the same bits for any number of threads.
Of just two pieces, the second reduces the first for itself, and nothing is handed on.
An operator that may be slow reduces nothing: its pieces are just scanned in turn.
"""

from collections.abc import Callable, Iterator
from typing import Any

from kernels.elements import MASK, UINT8
from kernels.operators import State
from kernels.reduce.totals import Totals, state_bytes
from kernels.scan.assignment import Assignment
from kernels.scan.pages import claim_page
from kernels.scan.plan import HALVES, slot_bytes
from kernels.vector import (
    CACHE_LINE,
    Pointer,
    Value,
    Var,
    atomics,
    constant,
    either,
    loop,
    maximum,
    repeat,
    select,
    spread,
    stack,
    when,
)

_POLLS = 1024  # about 20 us; a thread that takes longer to reduce a piece has probably lost its core

Summarise = Callable[[Value, Value, Totals], None]  # reduces from a start to a stop, into the totals


class Relay:
    """The totals of a track that is `columns` wide, in vectors of `lanes`. `capacity` bounds `columns`."""

    def __init__(self, work: Assignment, columns: Value | int, lanes: int, capacity: int) -> None:
        self._work, self._reducer, self._columns, self._lanes = work, work.reducer, columns, lanes
        self.totals, self._summary = (
            Totals.at(stack(UINT8, capacity * state_bytes(work.reducer)), work.reducer, capacity) for _ in range(2)
        )

    def stretches(self, summarise: Summarise, outputs: Any) -> Iterator[tuple[Value, Value]]:
        """Loop over the task's pieces of the track, with `totals` set to all before them. The body moves those on."""
        work = self._work
        self.clear(self.totals)
        if work.reducer.may_be_slow:
            yield from self._in_turn()
            return
        self._receive(summarise)
        yield work.bounds(work.piece)
        with when(work.plan.pieces > HALVES):
            claim_page(work, outputs, *work.bounds(work.piece))

    def _in_turn(self) -> Iterator[tuple[Value, Value]]:
        """Each task adds a piece to what its track is owed. If a thread is at work on the track, that one pays."""
        work, slot, several = self._work, self._slot(constant(0)), self._work.plan.pieces > 1
        owed, piece, idle = self._flag(constant(0)), Var(0), Var(constant(1, MASK))
        with when(several):
            idle.value = atomics.update("add", owed, 1) == 0
        with when(idle.value), repeat() as leave_if:
            with when(several):
                piece.value = owed[1]
            with when(piece.value > 0):
                self._copy(slot, self.totals)
            yield work.bounds(piece.value)
            leave_if(~several)
            self._copy(self.totals, slot)
            owed[1] = piece.value + 1
            leave_if(atomics.update("add", owed, -1) == 1)

    def _receive(self, summarise: Summarise) -> None:
        work = self._work
        relayed = work.plan.pieces > HALVES
        with when(relayed | (work.piece > 0)):
            piece, own_restarts = Var(select(relayed, work.piece, 0)), Var(constant(0, MASK))
            # First the task's own piece; then any before it that are late. Nobody waits for long, so nothing can hang.
            with repeat() as leave_if:
                start, stop = work.bounds(piece.value)
                restarts = constant(0, MASK)
                if work.cuts:
                    head = work.cuts.last_head(start, stop)
                    restarts, start = (head >= start) & (head < stop), maximum(head, start)
                summarise(start, stop, self._summary)
                for own in either(piece.value == work.piece):
                    if own:
                        self._copy(self._summary, self._slot(work.piece))
                        own_restarts.value = restarts
                        with when(restarts):
                            self._publish()
                        piece.value = self._latest_published()
                        with when(piece.value >= 0):
                            self._copy(self._slot(piece.value), self.totals)
                    else:
                        with when(restarts):
                            self.clear(self.totals)
                        self._append(self._summary, self.totals)
                piece.value += 1
                leave_if(piece.value == work.piece)
            with when(relayed & ~own_restarts.value):
                self._append(self._slot(work.piece), self._slot(work.piece))
                self._publish()

    def clear(self, totals: Totals) -> None:
        """Set `totals` to those of no elements."""
        for column in self._vectors():
            (totals + column).store(spread(self._reducer.identity(), self._lanes))

    def _vectors(self) -> Iterator[Value]:
        return loop(0, self._columns, self._lanes)

    def _flag(self, piece: Value) -> Pointer:
        work = self._work
        size = slot_bytes(work.plan.tile, self._lanes, state_bytes(self._reducer))
        return work.relay.plus_bytes(CACHE_LINE + (work.group + piece * work.groups) * size)

    def _slot(self, piece: Value) -> Totals:
        padded = (self._columns + (self._lanes - 1)) & -self._lanes
        return Totals.at(self._flag(piece).plus_bytes(CACHE_LINE), self._reducer, padded)

    def _publish(self) -> None:
        atomics.update("xchg", self._flag(self._work.piece), 1)

    def _latest_published(self) -> Value:
        piece, polls = Var(self._work.piece - 1), Var(0)
        with repeat() as leave_if:
            leave_if(piece.value < 0)
            leave_if(atomics.read(self._flag(piece.value)) != 0)
            atomics.pause()
            polls.value += 1
            piece.value -= select(polls.value > _POLLS, 1, 0)
        return piece.value

    def _copy(self, source: Totals, destination: Totals) -> None:
        for column in self._vectors():
            (destination + column).store((source + column).load(self._lanes))

    def _append(self, later: Totals, destination: Totals) -> None:
        for column in self._vectors():
            pair: list[State] = [(totals + column).load(self._lanes) for totals in (self.totals, later)]
            (destination + column).store(self._reducer.merge(*pair))
