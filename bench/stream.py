"""The floor: one call that moves a case's bytes and computes nothing.

It shares the vector layer and the thread pool with the kernels, but none of their loops, blocking or thresholds.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from bench.inputs import KB
from bench.model import Call
from dispatch import selection
from kernels.elements import UINT8
from kernels.jit.entry import KEEP_GIL
from kernels.jit.routine import Routine, Task
from kernels.vector import CACHE_LINE, Pointer, Value, Var, any_lane, constant, give, lanes_of, loop, minimum, select

_BYTE = np.dtype(np.uint8)
_UNROLL = 4
_TASK_BYTES = 256 * KB


def _emit(task: Task, paces: tuple[int, ...], writes: bool) -> None:
    """Read this task's piece of each array, or write it for the last if `writes`. Give 1 if a set bit was read.

    The arrays first advance together, each by its pace in cache lines a step. What is left of each follows in turn.
    The partial cache lines at an array's ends are left out.
    """
    lanes = lanes_of(UINT8)
    seen = [Var(constant(0, UINT8, lanes)) for _ in range(_UNROLL)]
    tasks = task.integer()
    filler = (tasks | 1).view(UINT8)[0].spread(lanes)  # Not a constant, which LLVM would hand to memset.

    def touch(number: int, start: Pointer, lines: int) -> None:
        for vector in range(lines * CACHE_LINE // lanes):
            if writes and number == len(paces) - 1:
                (start + vector * lanes).store(filler)
            else:
                seen[vector % _UNROLL].value |= (start + vector * lanes).load(lanes)

    pieces = [_piece(task.integer(), task.integer(), task.index, tasks) for _ in paces]
    steps = constant(0)
    if any(paces):
        steps, *others = (lines // pace for (_, lines), pace in zip(pieces, paces, strict=True) if pace)
        for other in others:
            steps = minimum(steps, other)
        for step in loop(0, steps):
            for number, ((start, _), pace) in enumerate(zip(pieces, paces, strict=True)):
                touch(number, start + step * (pace * CACHE_LINE), pace)
    for number, ((start, lines), pace) in enumerate(zip(pieces, paces, strict=True)):
        unrolled = lines - (lines - steps * pace) % _UNROLL
        for line in loop(steps * pace, unrolled, _UNROLL):
            touch(number, start + line * CACHE_LINE, _UNROLL)
        for line in loop(unrolled, lines):
            touch(number, start + line * CACHE_LINE, 1)
    give(select(any_lane(seen[0].value | seen[1].value | seen[2].value | seen[3].value != 0), 1, 0))


def _piece(address: Value, nbytes: Value, index: Value, tasks: Value) -> tuple[Pointer, Value]:
    """Where a task's share of an array's whole cache lines starts, and how many it has."""
    first = (address + (CACHE_LINE - 1)) & -CACHE_LINE
    lines = (address + nbytes - first) // CACHE_LINE
    before = lines * index // tasks
    return Pointer.at(first + before * CACHE_LINE, UINT8), lines * (index + 1) // tasks - before


def calls(inputs: Sequence[np.ndarray], written: int, in_place: bool) -> Iterator[Call]:
    """Each way to read the dense `inputs` and write `written` bytes, to new memory or over the first input."""
    settings = selection.current()
    inputs = [x for x in inputs if x.nbytes >= 2 * CACHE_LINE]
    written = inputs[0].nbytes if in_place and inputs else written
    writes = written >= 2 * CACHE_LINE
    sizes = [x.nbytes for x in inputs] + [written] * writes
    arguments = [each for x in inputs for each in (x, x.nbytes)]
    together = tuple(int(_UNROLL * size / max(sizes) + 0.1) for size in sizes)
    in_turn = (0,) * len(sizes)
    shared = (settings.threads, max(settings.threads, sum(sizes) // _TASK_BYTES))
    for paces in [together, in_turn] if sum(map(bool, together)) > 1 else [in_turn]:
        launch = Routine(_emit, settings.target, (paces, writes)).launcher()
        for threads, tasks in [(KEEP_GIL, 1), shared] if sum(sizes) >= 128 * KB else [(KEEP_GIL, 1)]:
            call = partial(launch, threads, 0, tasks, tasks, *arguments)
            if not writes:
                yield call
            elif in_place:
                yield partial(call, inputs[0], written)
            else:
                yield lambda call=call: call(np.empty(written, _BYTE), written)
    if writes and not in_place and sizes == [written, written]:
        yield inputs[0].copy  # The C library's copy can write whole cache lines without reading them first.
