"""Sorting plain integers in place. A few sorted runs are merged; near order, only the strays are quicksorted."""

from collections.abc import Callable

from kernels.elements import INT64, MASK
from kernels.jit.quicksort import quicksort
from kernels.order.merging import merge_words
from kernels.order.surveys import count_lanes, find
from kernels.vector import (
    Pointer,
    Value,
    Var,
    constant,
    convert,
    either,
    lanes_of,
    loop,
    minimum,
    repeat,
    reverse,
    select,
    stack,
    vectors,
    when,
)
from kernels.vector.flow import call

_PROBE_FROM = 512  # words; below this, a short cut saves too little to look for
_PAIRS, _MOST_OF_THEM = 32, 26  # how many are compared to guess the trend, and how many must agree
_MOST_RUNS = 8  # three passes of merging take about as long as a quicksort of a few thousand words
_WORDS_A_STRAY = 6  # any more strays cost as much as a quicksort


def _copy(destination: Pointer, source: Pointer, count: Value) -> None:
    """From the front, so that words may move down."""
    lanes = lanes_of(source.type)
    for at, left in vectors(count, lanes):
        (destination + at).store((source + at).load(lanes, left), left)


def turn_round(words: Pointer, count: Value) -> None:
    """Reverse the words."""
    low = Var(0)
    for lanes in (lanes_of(words.type), 1):
        with repeat() as leave_if:
            leave_if(2 * (low.value + lanes) > count)
            ends = words + low.value, words + (count - lanes - low.value)
            for end, other in zip(ends, [end.load(lanes) for end in reversed(ends)], strict=True):
                end.store(reverse(other))
            low.value += lanes


def _insert(words: Pointer, kept_count: Value, strays: Pointer, stray_count: Value) -> None:
    """Merge sorted strays into the sorted words, which have room for them at the end."""
    lanes, kept, left = lanes_of(words.type), Var(kept_count), Var(stray_count)
    with repeat() as leave_if:
        leave_if(left.value == 0)
        stray, step = strays[left.value - 1], Var((0, 0))  # how many words move, of how many
        with repeat() as stop_if:
            stop_if(kept.value < lanes)
            stop_if(words[kept.value - lanes] <= stray)
            kept.value -= lanes
            (words + (kept.value + left.value)).store((words + kept.value).load(lanes))
        leave_if(kept.value == 0)
        top = words + kept.value
        with when((kept.value >= lanes) & (left.value >= lanes)):  # or lanes that stay would be overwritten
            vector = (top + -lanes).load(lanes)
            (top + (left.value - lanes)).store(vector)
            step.value = count_lanes(vector > stray), lanes
        with when(step.value[1] == 0):
            top[left.value - 1] = top[-1]
            step.value = convert(top[-1] > stray, INT64), 1
        kept.value -= step.value[0]
        with when(step.value[0] < step.value[1]):
            left.value -= 1
            words[kept.value + left.value] = stray
    _copy(words, strays, left.value)


def _end_of_run(words: Pointer, start: Value, count: Value) -> Value:
    def descends(position: Value, lanes: int) -> Value:
        return (words + position).load(lanes) < (words + (position - 1)).load(lanes)

    return find(start + 1, count, lanes_of(words.type), descends)


def _merge_few_runs(words: Pointer, count: Value, spare: Value) -> Value:
    """Gives False, with the words as they were, if they are in many runs or there is no memory to merge them."""
    starts, runs, memory = stack(INT64, _MOST_RUNS + 1), Var(0), Var(0)
    starts[0] = 0
    with repeat() as leave_if:
        leave_if((starts[runs.value] == count) | (runs.value == _MOST_RUNS))
        starts[runs.value + 1] = _end_of_run(words, starts[runs.value], count)
        runs.value += 1
    few, room = starts[runs.value] == count, Var(spare)
    with when(few & (spare == 0)):
        # No more than the first runs need: a block as large as the result would make glibc unmap both after each call.
        room.value = memory.value = call("PyMem_RawMalloc", (starts[runs.value - 1] + 1) * words.type.size)
    with when(few & (room.value != 0)):
        merged, first_run = Var(1), Pointer.at(room.value, words.type)
        with repeat() as leave_if:
            leave_if(merged.value >= runs.value)
            for first in loop(0, runs.value - merged.value, 2 * merged.value):
                start, middle, stop = (starts[minimum(first + part * merged.value, runs.value)] for part in range(3))
                _copy(first_run, words + start, middle - start)
                merge_words(first_run, words + start, middle - start, stop - start)
            merged.value *= 2
    call("PyMem_RawFree", memory.value)
    return few & (room.value != 0)


def _sort_strays(words: Pointer, count: Value, sorter: Value) -> Value:
    """Take out both words of each descent, sort those, and merge them back in (after Levcopoulos and Petersson).

    Gives False, with the words in some other order, if there are many descents or there is no memory for them.
    """
    slack, at, kept = 64, Var(0), Var(0)
    memory = call("PyMem_RawMalloc", (count // _WORDS_A_STRAY + slack + 2) * words.type.size)
    strays = Pointer.at(memory, words.type)

    with repeat() as leave_if:
        start, taken = at.value, at.value - kept.value
        leave_if((start == count) | (taken > start // _WORDS_A_STRAY + slack) | (memory == 0))
        last = words[select(kept.value > 0, kept.value - 1, start)]
        for is_stray in either(words[start] < last):
            if is_stray:
                strays[taken], strays[taken + 1] = last, words[start]
                at.value, kept.value = start + 1, kept.value - 1
                continue
            at.value = _end_of_run(words, start, count)
            _copy(words + kept.value, words + start, select(taken > 0, at.value - start, 0))
            kept.value += at.value - start
    taken, finished = at.value - kept.value, at.value == count
    with when(finished):
        quicksort(sorter, strays, taken)
    unmerged = select(finished, 0, kept.value)  # on giving up, the strays just fill their gap
    _insert(words + unmerged, kept.value - unmerged, strays, taken)
    call("PyMem_RawFree", memory)
    return finished


def sort_words(
    words: Pointer, count: Value, sorter: Value, spare: Value, turned: Callable[[], None] | None = None
) -> None:
    """Sort the words, with `sorter` for their quicksort. `spare` is the address of room for as many, or 0.

    `turned` may put some back in order if all get reversed.
    """
    done = Var(constant(0, MASK))
    with when(count >= _PROBE_FROM):
        done.value = _merge_few_runs(words, count, spare)
    with when((count >= _PROBE_FROM) & ~done.value):
        falling, middle = Var(0), words + count // 2
        for pair in loop(0, _PAIRS):
            early, late = (half[pair * (count // (2 * _PAIRS))] for half in (words, middle))
            falling.value += convert(early > late, INT64)
        with when((falling.value <= _PAIRS - _MOST_OF_THEM) | (falling.value >= _MOST_OF_THEM)):
            with when(falling.value >= _MOST_OF_THEM):
                turn_round(words, count)
                if turned:
                    turned()
            done.value = _sort_strays(words, count, sorter)
    with when(~done.value):
        quicksort(sorter, words, count)
