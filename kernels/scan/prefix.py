"""The scan of one vector, in registers."""

from kernels.elements import ELEMENTS
from kernels.operators import Monoid, State
from kernels.vector import Value, constant, convert, leaves, select, shuffle, slide, spread, width

MOST_LANES = 16  # with a bit for each, the heads of a vector fit in one of its lanes


def scan_vector(monoid: Monoid, carry: State, states: State, heads: Value | None) -> tuple[State, State, State]:
    """Each lane's total with its element and without it, and the next carry: in all lanes, the total so far.

    Bit i of `heads` says that a segment begins in lane i, where nothing from before is carried in. Higher bits are
    ignored.
    """
    lanes = width(states)
    nothing = spread(monoid.identity(), lanes)
    if heads is not None:
        heads = convert(heads, ELEMENTS[f"uint{max(MOST_LANES, leaves(states)[0].type.bits)}"]).spread(lanes)

    def unless_cut(state: State, spans: list[range]) -> State:
        """`state`, but nothing in each lane whose span of lanes holds a head."""
        if heads is None:
            return state
        bits = constant([sum(1 << lane for lane in span) for span in spans], heads.type)
        return select(heads & bits == 0, state, nothing)

    # Sklansky's network: the upper half of each group takes the last total of the lower half, and the groups double.
    for half in (1 << level for level in range(lanes.bit_length() - 1)):
        idle = 0 if monoid.idempotent else lanes  # the lower half merges with itself, or else with nothing
        sources = [(lane & -half) - 1 if lane & half else idle + lane for lane in range(lanes)]
        spans = [range(source + 1, lane + 1) for lane, source in enumerate(sources)]
        states = monoid.merge(unless_cut(shuffle(sources, states, nothing), spans), states)

    totals = monoid.merge(unless_cut(carry, [range(lane + 1) for lane in range(lanes)]), states)
    before = unless_cut(slide(carry, totals, 1), [range(lane, lane + 1) for lane in range(lanes)])
    if lanes == 1:
        return totals, before, totals
    # Taken from `totals`, the next carry would wait for a shuffle as well as a merge.
    last = shuffle([lanes - 1] * lanes, states)
    return totals, before, monoid.merge(unless_cut(carry, [range(lanes)] * lanes), last)
