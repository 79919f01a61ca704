"""Runs of equal keys, found in two passes: one sets a bit for the last key of each run, and one lists the bits."""

from kernels.elements import INT64, UINT32, UINT64
from kernels.jit.functions import UserFunction
from kernels.jit.routine import Task
from kernels.reduce.source import Source
from kernels.vector import (
    Access,
    Line,
    Operand,
    Pointer,
    Value,
    Var,
    ceil_divide,
    convert,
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

KEYS_IN_A_TASK = 1 << 15
WORD_BITS = 64

_NOT_A_TIME = int(INT64.lowest)


def read_scratch(task: Task, length: Value) -> tuple[Pointer, Pointer]:
    """A zeroed array of int64: a count of runs for each task, then a bit for each key."""
    counts = task.pointer()
    return counts, (counts + ceil_divide(length, KEYS_IN_A_TASK)).view(UINT64)


def mark_runs(task: Task, access: Access, equal: UserFunction | None, times: bool) -> None:
    """Arguments: the keys, the bytes between them, how many there are, and the scratch."""
    start, stride, length = task.pointer(access.element), task.integer(), task.integer()
    counts, words = read_scratch(task, length)
    bits = words.view(UINT32)
    keys = Source(access, hides_filler=equal is not None).cursor([start], [stride])
    first, lanes, runs = task.index * KEYS_IN_A_TASK, bits.type.bits, Var(0)
    for at, count in vectors(minimum(KEYS_IN_A_TASK, length - 1 - first), lanes):
        key, following = ((keys + (first + at + ahead)).load(lanes, count) for ahead in (0, 1))
        if equal:
            differ = equal(key, following) == 0
        else:
            differ = convert(key, key.type.computed) != convert(following, key.type.computed)
        ends = mask_bits(differ | (key == _NOT_A_TIME) if times and not equal else differ)
        if count is not None:
            ends &= (1 << count.view(UINT64)) - 1
        bits[(first + at) // lanes] = convert(ends, bits.type)
        runs.value += intrinsic("ctpop", ends).view(INT64)
    with when(first + KEYS_IN_A_TASK >= length):
        bits[(length - 1) // lanes] |= 1 << convert((length - 1) % lanes, bits.type)
        runs.value += 1
    counts[task.index] = runs.value


def list_runs(task: Task, access: Access, as_counts: bool) -> None:
    """Write each run's first key, and the runs' lengths or else their offsets.

    Arguments: those of `mark_runs`, with the counts now running totals, then the two outputs.
    """
    keys = Line(task.pointer(access.element), access, task.integer())
    length = task.integer()
    totals, words = read_scratch(task, length)
    firsts, sizes = task.pointer(access.element), task.pointer()
    if not as_counts:
        with when(task.index == 0):
            sizes[0] = 0
        sizes += 1
    run, first = Var(0), task.index * KEYS_IN_A_TASK
    with when(task.index > 0):
        run.value = totals[task.index - 1]
    with when(totals[task.index] > run.value):
        start = Var(start_of_run(words, first, 0))
        for at in loop(first, minimum(first + KEYS_IN_A_TASK, length), WORD_BITS):
            for bit in set_bits(words[at >> 6]):
                end = at + bit + 1
                firsts[run.value] = (keys + start.value).load()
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
