"""When to release the GIL, when to use threads, and how a long call stays interruptible."""

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import NamedTuple

from kernels.jit.entry import KEEP_GIL, RELEASE_GIL_BYTES, SHARE_BYTES
from kernels.jit.functions import holds_user_function
from kernels.jit.routine import Routine

BATCH_BYTES = 256 << 20  # Python looks for Ctrl-C after this much work
_BATCH_SECONDS = 0.05  # or after this long, where the work turns out to be dearer than was thought


class Job(NamedTuple):
    """A routine with its tasks counted. `run(*arguments)` gives the or-ed statuses once every thread has stopped."""

    run: Callable[..., int]
    workers: int  # `Task.worker` stays below this


def job(routine: Routine, tasks: int, work_bytes: int, threads: int) -> Job:
    """Prepare `tasks` tasks of about equal size. For results to repeat, cut them without regard to `threads`."""
    workers = max(1, min(threads, tasks)) if work_bytes >= SHARE_BYTES else 1
    launch = routine.launcher(min(work_bytes, BATCH_BYTES))
    sharing = workers if work_bytes >= RELEASE_GIL_BYTES else KEEP_GIL
    may_be_slow = holds_user_function(routine.options)
    if tasks <= workers or not (may_be_slow or work_bytes > BATCH_BYTES):
        return Job(partial(launch, sharing, 0, tasks), workers)
    most_rounds = max(1, tasks * BATCH_BYTES // max(1, work_bytes) // workers)
    rounds = 1 if may_be_slow else most_rounds  # of one task a worker, in a batch

    def run_in_batches(*arguments: object) -> int:
        nonlocal rounds
        if rounds * workers >= tasks:
            return launch(sharing, 0, tasks, *arguments)
        status = first = 0
        while first < tasks:
            stop, began = min(first + rounds * workers, tasks), perf_counter()
            status |= launch(sharing, first, stop, *arguments)
            affordable = _BATCH_SECONDS * (stop - first) / workers / (perf_counter() - began + 1e-9)
            rounds, first = max(1, min(int(affordable), most_rounds)), stop
        return status

    return Job(run_in_batches, workers)
