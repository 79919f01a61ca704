"""Runs of equal keys, found in two passes: one sets a bit for the last key of each run, and one lists the bits."""

from kernels.elements import INT64, UINT32, UINT64, Element
from kernels.jit.functions import UserFunction
from kernels.jit.routine import Task
from kernels.reduce.source import Cursor, Source
from kernels.targets import Target
from kernels.vector import (
    Access,
    Line,
    Operand,
    Pointer,
    Value,
    Var,
    atomics,
    ceil_divide,
    convert,
    give,
    intrinsic,
    loop,
    mask_bits,
    minimum,
    repeat,
    select,
    set_bits,
    vectors,
    when,
)
from kernels.vector.context import planning

WORD_BITS = 64
QUICK_KEYS = 1 << 15  # in a task

_NOT_A_TIME = int(INT64.lowest)


def keys_in_a_task(element: Element, equal: UserFunction | None, target: Target) -> int:
    """Few if `equal` may be very slow, for the sake of Ctrl-C."""
    with planning(target):
        types = (element.computed,) * 2
        quick = not equal or equal.is_straight(*types, returns=equal.returns(*types), lanes=_lanes(element, equal))
    return QUICK_KEYS if quick else 1 << 10


def _lanes(element: Element, equal: UserFunction | None) -> int:
    return 32 if equal or element.computed.bits > 16 else WORD_BITS


def read_ends(task: Task) -> Pointer:
    """Take the scratch: zeroed int64 for a count of tasks done, then a bit for each key, then a count for each task."""
    return task.pointer(UINT64) + 1


class _Keys:
    """Arguments: the bytes between keys, how many there are, how many a task takes, the keys, and the scratch."""

    def __init__(self, task: Task, access: Access) -> None:
        stride, self.length, self.size = task.integers(3)
        self.line, self.ends = Line(task.pointer(access.element), access, stride), read_ends(task)
        self.counts = (self.ends + ceil_divide(self.length, WORD_BITS)).view(INT64)
        self.first = task.index * self.size


def mark_runs(task: Task, access: Access, equal: UserFunction | None, times: bool) -> None:
    """Set the bits and count them. The task that ends last makes the counts running totals, and gives their sum."""
    keys, lanes, runs = _Keys(task, access), _lanes(access.element, equal), Var(0)
    word, first, length = UINT64 if lanes == WORD_BITS else UINT32, keys.first, keys.length
    cursor = Cursor(Source(access, hides_filler=equal is not None), (keys.line,))
    for at, count in vectors(minimum(keys.size, length - 1 - first), lanes):
        (cursor + (first + at)).prefetch(lanes)
        key, following = ((cursor + (first + at + ahead)).load(lanes, count) for ahead in (0, 1))
        if equal:
            differ = equal(key, following) == 0
        else:
            differ = convert(key, key.type.computed) != convert(following, key.type.computed)
        ends = mask_bits(differ | (key == _NOT_A_TIME) if times and not equal else differ)
        if count is not None:
            ends &= (1 << count.view(UINT64)) - 1
        keys.ends.plus_bytes((first + at) >> 3).view(word).store(convert(ends, word))
        runs.value += intrinsic("ctpop", ends).view(INT64)
    with when(first + keys.size >= length):
        keys.ends[(length - 1) >> 6] |= 1 << ((length - 1) & (WORD_BITS - 1)).view(UINT64)
        runs.value += 1
    keys.counts[task.index] = runs.value

    tasks = ceil_divide(length, keys.size)
    with when(atomics.update("add", (keys.ends + -1).view(INT64), 1) == tasks - 1):
        for index in loop(1, tasks):
            keys.counts[index] += keys.counts[index - 1]
        give(keys.counts[tasks - 1])


def list_runs(task: Task, access: Access, as_counts: bool) -> None:
    """Write each run's first key, and the runs' lengths or else their offsets.

    Arguments: those that `mark_runs` had, then the two outputs.
    """
    keys = _Keys(task, access)
    totals, words, first = keys.counts, keys.ends, keys.first
    firsts, sizes = task.pointer(access.element), task.pointer()
    if not as_counts:
        with when(task.index == 0):
            sizes[0] = 0
        sizes += 1
    run = Var(0)
    with when(task.index > 0):
        run.value = totals[task.index - 1]
    with when(totals[task.index] > run.value):
        start = Var(start_of_run(words, first, 0))
        for at in loop(first, minimum(first + keys.size, keys.length), WORD_BITS):
            for bit in set_bits(words[at >> 6]):
                end = at + bit + 1
                firsts[run.value] = (keys.line + start.value).load()
                sizes[run.value] = end - start.value if as_counts else end
                run.value, start.value = run.value + 1, end


def heads_in(ends: Pointer, word: Value) -> Value:
    """A bit for each key of this `word` that follows a run. Before the first word lies a count, never negative."""
    return ends[word] << 1 | ends[word - 1] >> (WORD_BITS - 1)


def start_of_run(ends: Pointer, position: Value, earliest: Operand) -> Value:
    """Where the run that holds `position` starts. If that is before `earliest`, it may give 0."""
    word = Var(position >> 6)
    heads = Var(heads_in(ends, word.value) & (2 << (position & (WORD_BITS - 1)).view(UINT64)) - 1)
    with repeat() as leave_if:
        leave_if((heads.value != 0) | (word.value * WORD_BITS <= earliest))
        word.value -= 1
        heads.value = heads_in(ends, word.value)
    last = WORD_BITS - 1 - intrinsic("ctlz", heads.value, flag=False).view(INT64)
    return select(heads.value == 0, 0, word.value * WORD_BITS + last)
