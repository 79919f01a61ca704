"""A counting sort for a few distinct keys, however far apart. Each key is compared with whole vectors, and is a bin."""

from dataclasses import dataclass

from kernels.elements import INT32, INT64, UINT16
from kernels.jit.routine import Task
from kernels.order.counting import Binning, Steps
from kernels.order.orderings import Natural
from kernels.vector import (
    Access,
    Line,
    Pointer,
    Value,
    Var,
    any_lane,
    constant,
    convert,
    first_lanes,
    fold_lanes,
    give,
    lanes_of,
    loop,
    minimum,
    repeat,
    select,
    stack,
    vectors,
    when,
)

MOST_KEYS = 32  # each costs a comparison for every vector; at about twice this, quicksort is as fast
TOO_MANY_KEYS = 1
TABLE_ROW = 2 * MOST_KEYS + 1  # for each row of bins, the table has a list of keys too
_BLOCK_VECTORS = 8


@dataclass(frozen=True)
class _Keys:
    """A list of distinct keys, as int64, after its length."""

    start: Pointer

    def __getitem__(self, number: Value) -> Value:
        return self.start[number + 1]

    @property
    def count(self) -> Value:
        return self.start[0]

    def include(self, key: Value) -> None:
        """Append `key` if it is new. The task ends if there is no room for it."""
        listed = ((self.start + 1).load(MOST_KEYS) == key) & first_lanes(self.count, MOST_KEYS, INT64)
        with when(~any_lane(listed)):
            with when(self.count == MOST_KEYS):
                give(TOO_MANY_KEYS)
            self.start[self.count + 1] = key
            self.start[0] += 1

    def rank_of(self, keys: Value) -> Value:
        """How many of the list are less than each of `keys`."""
        rank = Var(constant(0, keys.type, keys.lanes))
        for number in loop(0, self.count):
            rank.value = select(keys > convert(self[number], keys.type), rank.value + 1, rank.value)
        return rank.value


@dataclass(frozen=True)
class _Ranks(Binning):
    keys: _Keys  # ascending

    def bins_of(self, keys: Value) -> Value:
        return minimum(convert(self.keys.rank_of(keys), UINT16), convert(self.keys.count - 1, UINT16))

    def key_of(self, bin_: Value) -> Value:
        return convert(self.keys[bin_], self.ordering.element.signed)


def _tally(x: Line, count: Value, ordering: Natural, keys: _Keys, counts: Pointer) -> None:
    """List the keys as they come, and count each."""
    key_type, lanes = ordering.element.signed, lanes_of(ordering.element)
    block, none = _BLOCK_VECTORS * lanes, constant(0, key_type, lanes)
    staged, tallies, first = stack(key_type, block), stack(INT32, MOST_KEYS * lanes), ordering.key(x.load())
    keys.start[0], keys.start[1] = 1, convert(first, INT64)
    for number in loop(0, MOST_KEYS):
        (tallies + number * lanes).store(constant(0, INT32, lanes))
    for start in loop(0, count, block):
        size = minimum(count - start, block)
        for at, left in vectors(size, lanes):
            (staged + at).store(ordering.key((x + (start + at)).load(lanes, left)))
        for at in loop(size, block):
            staged[at] = first
        loaded = [(staged + at).load(lanes) for at in range(0, block, lanes)]
        matched, tallied = Var(none), Var(0)
        with repeat() as leave_if:
            for number in loop(tallied.value, keys.count):
                hits, tally, key = none, tallies + number * lanes, convert(keys[number], key_type)
                for vector in loaded:
                    hits = select(vector == key, hits + 1, hits)
                tally.store(tally.load(lanes) + convert(hits, INT32))
                matched.value += hits
            leave_if(~any_lane(matched.value != _BLOCK_VECTORS))
            tallied.value = keys.count
            for at in loop(0, block):
                keys.include(convert(staged[at], INT64))
    for number in loop(0, keys.count):
        counts[number] = convert(fold_lanes((tallies + number * lanes).load(lanes), Value.__add__), INT64)
    counts[0] -= -count & (block - 1)  # the last block's filler


def tally_sort(task: Task, ordering: Natural, access: Access, indexed: bool) -> None:
    """(`Steps`) -> TOO_MANY_KEYS, after which no step may be taken."""
    steps = Steps(task, ordering, access, indexed, MOST_KEYS)

    def list_of(chunk: Value) -> _Keys:
        return _Keys(steps.row(steps.chunks + 1) + chunk * (MOST_KEYS + 1))

    ranked = list_of(steps.chunks)
    with when(steps.is_counting):
        _tally(steps.x, steps.count, ordering, list_of(steps.index), steps.row(steps.index))
    with when(steps.is_adding):
        every, counts = _Keys(stack(INT64, MOST_KEYS + 1)), stack(INT64, MOST_KEYS)
        every.start.store(constant(0, INT64, MOST_KEYS + 1))
        for chunk in loop(0, steps.chunks):
            for number in loop(0, list_of(chunk).count):
                every.include(list_of(chunk)[number])
        ranked.start[0] = every.count
        for number in loop(0, every.count):
            ranked.start[every.rank_of(every[number]) + 1] = every[number]
        for chunk in loop(0, steps.chunks):
            counts.store(constant(0, INT64, MOST_KEYS))
            for number in loop(0, list_of(chunk).count):
                counts[every.rank_of(list_of(chunk)[number])] = steps.row(chunk)[number]
            steps.row(chunk).store(counts.load(MOST_KEYS))
        steps.add_up()
    with when(steps.is_placing):
        steps.place(_Ranks(ordering, ranked))
