"""When to release the GIL, when to use threads, and how a long call stays interruptible."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from kernels.jit.entry import KEEP_GIL, RELEASE_GIL_BYTES, SHARE_BYTES
from kernels.jit.routine import Routine

BATCH_BYTES = 256 << 20  # Python looks for Ctrl-C after this much work


class Job(NamedTuple):
    """A routine with its tasks counted. `run(*arguments)` gives the or-ed statuses once every thread has stopped."""

    run: Callable[..., int]
    workers: int  # `Task.worker` stays below this


def job(routine: Routine, tasks: int, work_bytes: int, threads: int) -> Job:
    """Prepare `tasks` tasks of about equal size. For results to repeat, cut them without regard to `threads`."""
    workers = max(1, min(threads, tasks)) if work_bytes >= SHARE_BYTES else 1
    launch = routine.launcher(min(work_bytes, BATCH_BYTES))
    if work_bytes <= BATCH_BYTES:
        return Job(partial(launch, workers if work_bytes >= RELEASE_GIL_BYTES else KEEP_GIL, 0, tasks), workers)
    batch = max(1, tasks * BATCH_BYTES // work_bytes // workers) * workers

    def run_in_batches(*arguments: object) -> int:
        status = 0
        for first in range(0, tasks, batch):
            status |= launch(workers, first, min(first + batch, tasks), *arguments)
        return status

    return Job(run_in_batches, workers)
