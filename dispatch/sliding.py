"""What `reduce_window` and `rolling` share: scratch memory, stopping inside a huge window, and ragged series."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import lru_cache
from typing import Any

import numpy as np

from dispatch.arrays import Array
from dispatch.threads import BATCH_BYTES, job
from kernels.jit.routine import Routine
from kernels.window.rows import shared_bytes

Run = Callable[..., Any]  # (x, result, scratch, plan, last argument)
_POLL_SECONDS = 0.02


def nothing(*arguments: Any) -> None:
    """The `Run` for an empty result."""


def are_huge(tasks: int, work_bytes: int) -> bool:
    """Whether a task is too long for Ctrl-C to wait for it, so that the kernel must poll."""
    return work_bytes // tasks > BATCH_BYTES


def _stoppable(run: Run) -> Run:
    """Work on another thread, so that this one can take Ctrl-C and tell the kernel, through `is_stopped`."""

    def run_aside(x: Array, result: Array, scratch: Any, plan: Array, last: Any) -> Any:
        if not threading.main_thread().is_alive():  # Python is exiting, and executors take no more work
            return run(x, result, scratch, plan, last)
        plan = plan.copy()
        with ThreadPoolExecutor(1) as executor:
            try:
                work = executor.submit(run, x, result, scratch, plan, last)
                while not work.done():
                    wait([work], _POLL_SECONDS)
                return work.result()
            finally:
                plan[0] = 1

    return run_aside


def runner(tasks: int, work_bytes: int, scratch_bytes: int, threads: int, routine: Routine) -> Run:
    """Runs the tasks, with scratch memory of its own in place of the argument."""
    run, workers = job(routine, tasks, work_bytes, threads)
    if are_huge(tasks, work_bytes):
        run = _stoppable(run)
    if not (size := shared_bytes(scratch_bytes, workers)):
        return run

    def run_with_scratch(x: Array, result: Array, _: Any, plan: Array, last: Any) -> Any:
        # glibc keeps twice its largest block, so it would unmap two of about one size after each call.
        alike = size // 2 < result.nbytes < size * 2
        return run(x, result, np.empty((size * 3 if alike else size) // 8), plan, last)

    return run_with_scratch


def for_shorter_series(
    run: Run,
    plan_for: Callable[[int], Array],
    strides: tuple[int, ...],
    lengths: range,
    most_results: int,
    result: np.dtype[Any],
    last: Any,
) -> Callable[[Array], Any]:
    """A call for 1-d arrays of any of these `lengths`, given `plan_for(how much shorter than the longest)`.

    Ragged series would otherwise each be checked and planned, which costs many times their work.
    """
    plan_for, longest = lru_cache(maxsize=1024)(plan_for), lengths[-1]

    def call(x: Array) -> Any:
        if x.strides != strides or (length := len(x)) not in lengths:
            return NotImplemented
        run(x, out := np.empty(most_results - (longest - length), result), 0, plan_for(longest - length), last)
        return out

    return call
