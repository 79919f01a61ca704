"""Sorting each chunk. Natural orders become sorts of plain integers, for which stability means nothing."""

from collections.abc import Iterator

from kernels.elements import INT32, INT64, UINT64, Element
from kernels.jit.quicksort import quicksort
from kernels.jit.routine import Task
from kernels.order.networks import exchange_tagged, sorting_steps
from kernels.order.orderings import Comparison, Natural
from kernels.order.surveys import find, key_span, read_chunk
from kernels.order.words import sort_words, turn_round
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
    intrinsic,
    iota,
    lanes_of,
    loop,
    mask_bits,
    maximum,
    minimum,
    repeat,
    select,
    vectors,
    when,
)

PACKED_INDEX_BITS = 32


def restore_ties(x: Line, count: Value, ordering: Natural, key: Value, out: Pointer, start: Value, stop: Value) -> None:
    """Copy the elements that have `key`, in order, over `out[start:stop]`: the zeros or the NaNs as they came."""
    lanes, place = lanes_of(ordering.element), Var(start)
    with when(start < stop):
        for at, left in vectors(count, lanes):
            matches = ordering.key((x + at).load(lanes, left)) == key
            pending = Var(mask_bits(matches if left is None else matches & first_lanes(left, lanes)))
            with repeat() as leave_if:
                leave_if((pending.value == 0) | (place.value == stop))
                out[place.value] = (x + (at + intrinsic("cttz", pending.value, flag=False).view(INT64))).load()
                pending.value &= pending.value - 1
                place.value += 1


def _count_below(keys: Pointer, count: Value, bound: int) -> Value:
    low, high = Var(0), Var(count)
    with repeat() as leave_if:
        leave_if(low.value == high.value)
        middle = (low.value + high.value) >> 1
        low.value, high.value = select(keys[middle] < bound, (middle + 1, high.value), (low.value, middle))
    return low.value


def _spare(task: Task, start: Value, result: Element, word: Element) -> Value:
    """From the next argument, an idle array like the result or 0: room for this chunk's words, or 0."""
    whole = task.integer()
    return select((whole != 0) & (word.size <= result.size), whole + start * result.size, 0)


def sort_values(task: Task, ordering: Natural, access: Access, word: Element) -> None:
    """(chunks, out, words, quicksort of `word`, spare). `words` is scratch, and may be `out` if it is as wide."""
    x, start, count = read_chunk(task, access)
    element, lanes = ordering.element, lanes_of(word)
    out, words, sorter = task.pointer(element) + start, task.pointer(word) + start, task.integer()
    lost = Var(constant(0, word, lanes))
    for at, left in vectors(count, lanes):
        values = (x + at).load(lanes, left)
        (words + at).store(convert(ordering.key(values), word), left)
        if element.is_float:
            lost.value = select(ordering.is_lost(values), -1, lost.value)
    sort_words(words, count, sorter, _spare(task, start, element, word))
    if element.is_float:
        zeros_start, zeros_stop, nans_start = (_count_below(words, count, key) for key in (0, 1, ordering.nan_key))
    if word is not element or ordering.descending:
        for at, left in vectors(count, lanes):
            (out + at).store(ordering.value(convert((words + at).load(lanes, left), element.signed)), left)
    if element.is_float:
        with when(any_lane(lost.value != 0)):
            for turn in loop(0, 2):
                key, first, stop = select(
                    turn == 0, (0, zeros_start, zeros_stop), (ordering.nan_key, nans_start, count)
                )
                restore_ties(x, count, ordering, convert(key, element.signed), out, first, stop)


def _bit_length(number: Value) -> Value:
    return 64 - intrinsic("ctlz", number, flag=False)


def _ties(words: Pointer, count: Value) -> Iterator[tuple[Value, Value]]:
    """Loop over the start and the stop of each run of two or more words that differ only in their indices."""
    index_bits, lanes, at = convert(_bit_length(count - 1), words.type), lanes_of(words.type), Var(1)

    def continues(position: Value, lanes: int) -> Value:
        return ((words + position).load(lanes) ^ (words + (position - 1)).load(lanes)) >> index_bits == 0

    with repeat() as leave_if:
        second = find(at.value, count, lanes, continues)
        leave_if(second >= count)
        stop = find(second, count, lanes, lambda position, lanes: ~continues(position, lanes))
        yield second - 1, stop
        at.value = stop + 1


def _settle_prefixes(x: Line, count: Value, ordering: Natural, words: Pointer, low: Value, sorter: Value) -> None:
    """Sort again each run of words whose keys were cut to the same prefix, now by the keys' last bits."""
    index_bits = _bit_length(count - 1)
    for first, stop in _ties(words, count):
        previous, descents = Var(0), Var(0)
        for position in loop(first, stop):
            index = words[position] & ((1 << index_bits) - 1)
            word = ((ordering.key((x + index).load()) - low) << index_bits | index) & INT64.magnitude_mask
            descents.value |= convert(word < previous.value, INT64)
            words[position] = previous.value = word
        with when(descents.value != 0):
            quicksort(sorter, words + first, stop - first)


def sort_indices(task: Task, ordering: Natural, access: Access, word: Element) -> None:
    """(chunks, indices, sorted keys or 0, quicksort of `word`, spare).

    It sorts words that hold a key above an index. A key under 64 bits must fit whole; a wider one is cut to a prefix.
    If the sorted keys are asked for, the former stay in the indices, above `PACKED_INDEX_BITS`.
    """
    x, start, count = read_chunk(task, access)
    key_type, lanes = ordering.element.signed, lanes_of(word)
    out, keys, sorter = task.pointer() + start, task.pointer(key_type), task.integer()
    words = (out + count).view(word) + -count  # at the far end, so that widening them overwrites none that is unread
    index_bits = _bit_length(count - 1)
    is_cut = key_type is INT64
    if is_cut:
        low, high, differing = key_span(x, count, ordering)
        dropped = maximum(_bit_length(high - low) + index_bits - 63, 0)
    for at, left in vectors(count, lanes):
        prefix = convert(ordering.key((x + at).load(lanes, left)), word)
        if is_cut:
            prefix = ((prefix - low).view(UINT64) >> dropped.view(UINT64)).view(INT64)
        (words + at).store(prefix << convert(index_bits, word) | iota(lanes, word) + convert(at, word), left)

    def turn_ties_back() -> None:
        for first, stop in _ties(words, count):
            turn_round(words + first, stop - first)

    sort_words(words, count, sorter, _spare(task, start, INT64, word), turn_ties_back)
    if is_cut:
        with when(differing & ((1 << dropped) - 1) != 0):
            _settle_prefixes(x, count, ordering, words, low, sorter)
    for at, left in vectors(count, lanes):
        packed = convert((words + at).load(lanes, left), INT64)
        indices = (packed & ((1 << index_bits) - 1)) + start
        if not is_cut:
            indices |= packed >> index_bits << PACKED_INDEX_BITS & select(keys.address != 0, -1, 0)
        (out + at).store(indices, left)
    if is_cut:
        with when(keys.address != 0):
            for at in loop(0, count):
                keys[start + at] = ordering.key((x + (out[at] - start)).load())


def sort_blocks(task: Task, ordering: Comparison, access: Access, lanes: int, indexed: bool) -> None:
    """(chunks, out, indices): sort every `lanes` elements. Chunks are multiples of that."""
    x, start, count = read_chunk(task, access)
    out, indices = task.pointer(ordering.element) + start, task.pointer() + start
    for at in loop(0, count, lanes):
        left = minimum(count - at, lanes)
        values = select(first_lanes(left, lanes), (x + at).load(lanes, left), (x + at).load())
        items = (values, iota(lanes, INT32))
        for step in sorting_steps(lanes):
            items = exchange_tagged(items, step, ordering, convert(left, INT32))
        (out + at).store(items[0], left)
        if indexed:
            (indices + at).store(convert(items[1], INT64) + (start + at), left)
