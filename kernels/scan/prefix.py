"""The scan of one vector, in registers."""

from collections.abc import Sequence

from kernels.operators import Monoid, State
from kernels.vector import Value, concatenate, shuffle, slide, split, spread, width
from kernels.vector.spans import unless_set


def scan_vector(monoid: Monoid, carry: State, states: State, heads: Value | None) -> tuple[State, State, State]:
    """Each lane's total with its element and without it, and the next carry: in all lanes, the total so far.

    Bit i of `heads` says that a segment begins in lane i, where nothing from before is carried in. Higher bits are
    ignored.
    """
    lanes = width(states)
    states = _within(monoid, states, heads)
    totals = monoid.merge(_unless_cut(monoid, carry, heads, [range(lane + 1) for lane in range(lanes)]), states)
    before = _unless_cut(monoid, slide(carry, totals, 1), heads, [range(lane, lane + 1) for lane in range(lanes)])
    if lanes == 1:
        return totals, before, totals
    # Taken from `totals`, the next carry would wait for a shuffle as well as a merge.
    last = shuffle([lanes - 1] * lanes, states)
    return totals, before, monoid.merge(_unless_cut(monoid, carry, heads, [range(lanes)] * lanes), last)


def _unless_cut(monoid: Monoid, state: State, heads: Value | None, spans: Sequence[range | None]) -> State:
    """`state`, but nothing in each lane whose span of lanes holds a head."""
    return state if heads is None else unless_set(heads, spans, state, monoid.identity())


def _within(monoid: Monoid, states: State, heads: Value | None) -> State:
    """Sklansky's network: the upper half of each group takes the lower half's last total, and the groups double."""
    lanes = width(states)
    if lanes > monoid.lanes(mixed=False):
        half, (low, high) = lanes // 2, split(states, 2)
        later = None if heads is None else heads >> half
        low, high = _within(monoid, low, heads), _within(monoid, high, later)
        last = _unless_cut(monoid, shuffle([half - 1] * half, low), later, [range(lane + 1) for lane in range(half)])
        return concatenate([low, monoid.merge(last, high)])
    for half in (1 << level for level in range(lanes.bit_length() - 1)):
        # The lower half merges with itself if that is harmless, or else with nothing.
        idle = 0 if monoid.idempotent or heads is not None else lanes
        sources = [(lane & -half) - 1 if lane & half else idle + lane for lane in range(lanes)]
        spans = [range(source + 1, lane + 1) if lane & half else None for lane, source in enumerate(sources)]
        earlier = shuffle(sources, states, spread(monoid.identity(), lanes))
        states = monoid.merge(_unless_cut(monoid, earlier, heads, spans), states)
    return states
