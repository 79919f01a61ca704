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
    totals = _merge(monoid, carry, states, heads, [range(lane + 1) for lane in range(lanes)])
    before = slide(carry, totals, 1)
    if heads is not None:
        before = unless_set(heads, [range(lane, lane + 1) for lane in range(lanes)], before, monoid.identity())
    if lanes == 1:
        return totals, before, totals
    # Taken from `totals`, the next carry would wait for a shuffle as well as a merge.
    return totals, before, _merge(monoid, carry, shuffle([lanes - 1] * lanes, states), heads, [range(lanes)] * lanes)


def _merge(monoid: Monoid, earlier: State, later: State, heads: Value | None, spans: Sequence[range | None]) -> State:
    """`later` alone in each lane whose span of lanes holds a head, and both in the rest."""
    if heads is None:
        return monoid.merge(earlier, later)
    return monoid.merge(unless_set(heads, spans, earlier, monoid.identity()), later)


def _within(monoid: Monoid, states: State, heads: Value | None) -> State:
    """Sklansky's network: the upper half of each group takes the lower half's last total, and the groups double."""
    lanes = width(states)
    if lanes > monoid.lanes(mixed=False):
        half, (low, high) = lanes // 2, split(states, 2)
        later = None if heads is None else heads >> half
        low, high = _within(monoid, low, heads), _within(monoid, high, later)
        spans = [range(lane + 1) for lane in range(half)]
        return concatenate([low, _merge(monoid, shuffle([half - 1] * half, low), high, later, spans)])
    for half in (1 << level for level in range(lanes.bit_length() - 1)):
        # The lower half merges with itself if that is harmless or is masked, and else with nothing.
        idle = 0 if monoid.idempotent or heads is not None else lanes
        sources = [(lane & -half) - 1 if lane & half else idle + lane for lane in range(lanes)]
        unmoved = range(0) if monoid.idempotent else None
        gaps = [range(source + 1, lane + 1) if lane & half else unmoved for lane, source in enumerate(sources)]
        states = _merge(monoid, shuffle(sources, states, spread(monoid.identity(), lanes)), states, heads, gaps)
    return states
