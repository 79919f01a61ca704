"""A block: a few steps of a scan, taken in the operator's cheap `running` states between two looks at its total."""

from collections.abc import Iterator
from typing import Any

from kernels.elements import MASK
from kernels.operators import Reducer, State
from kernels.vector import Value, Var, any_lane, constant, convert, each, either, is_nan, select, spread, when, width

_WARY_BLOCKS = 4  # zeros or NaNs that spoil the segments of one block tend to spoil the next


class Block:
    """`state` starts the block, in all `lanes`, and must be left at the running state that ends it.

    A total that is wider than a running state is held aside as a base, and added to each result. In a block that is
    `cut` by the head of a segment, the state starts from the total itself.
    """

    def __init__(self, reducer: Reducer, total: State, seed: State | None, lanes: int, *, cut: bool = False) -> None:
        if seed is not None and reducer.idempotent and not cut:
            total, seed = reducer.merge(spread(seed, width(total)), total), None
        self.running, self._reducer, self._total = reducer.running, reducer, total
        self._apart = not (cut or reducer.exact or self.running is reducer)
        start = self.running.identity() if self._apart else reducer.to_running(total)
        self.state = Var(spread(start, lanes))
        base = seed
        if self._apart:
            base = total if seed is None else reducer.merge(spread(seed, width(total)), total)
        self.base = None if base is None else spread(reducer.to_running(base), lanes)
        doubts = self.running.doubts(self.state.value)
        if doubts is not None and self.base is not None:
            doubts = select(is_nan(self.base), -1, doubts)
        self._doubts = None if doubts is None else Var(doubts)

    def watch(self, state: State) -> None:
        """Note whether each element's running state can be trusted."""
        if self._doubts:
            self._doubts.value |= self.running.doubts(state)

    def is_trusted(self) -> Value:
        """Whether nothing so far was in doubt."""
        return ~any_lane(self._doubts.value & self.running.doubtful_bits != 0) if self._doubts else constant(1, MASK)

    def results(self, state: State, outputs: Any) -> Any:
        """What is stored for running states, in the types of `outputs`."""
        state = state if self.base is None else self.running.merge(self.base, state)
        return each(lambda value, output: convert(value, output.type), self.running.lower(state), outputs)

    def total(self) -> State:
        """The total after the block, with as many lanes as the one before it."""
        state = self.state.value
        own = self._reducer.from_running(state if width(self._total) > 1 else each(lambda value: value[0], state))
        return self._reducer.merge(self._total, own) if self._apart else own


class Attempts:
    """Emits blocks by the operator's shortcut if it has one, and with care where that fails."""

    def __init__(self, reducer: Reducer, seed: State | None, lanes: int) -> None:
        self._reducer, self._seed, self._lanes = reducer, seed, lanes
        self._wary = Var(0)  # blocks to go until the shortcut is tried again

    def first(self, total: State, *, cut: bool = False) -> Block:
        """The cheapest block that follows `total`, which may be in doubt."""
        return Block(self._reducer.shortcut or self._reducer, total, self._seed, self._lanes, cut=cut)

    def blocks(self, total: Var[State], *, cut: bool = False) -> Iterator[Block]:
        """Emit one block from the body of a `for`, and move `total` past it."""
        reducer, done = self._reducer, Var(constant(0, MASK))
        # The shortcut for an extreme that skips NaN cannot tell a segment's leading NaN from an infinity.
        if reducer.shortcut and not (cut and reducer.ranks and reducer.skip_nan):
            block = self.first(total.value, cut=cut)
            with when(block.is_trusted() & (self._wary.value <= 0)):
                yield block
                for trusted in either(block.is_trusted(), likely=True):
                    if trusted:
                        total.value, done.value = block.total(), 1
                    elif cut:
                        self._wary.value = _WARY_BLOCKS
        with when(~done.value):
            block = Block(reducer, total.value, self._seed, self._lanes, cut=cut)
            yield block
            total.value, self._wary.value = block.total(), self._wary.value - 1
