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
_TRIAL_BYTES = 1 << 20  # the first batch of a user's function, whose cost is unknown


class Job(NamedTuple):
    """A routine with its tasks counted. `run(*arguments)` gives the or-ed statuses once every thread has stopped."""

    run: Callable[..., int]
    workers: int  # `Task.worker` stays below this


def job(routine: Routine, tasks: int, work_bytes: int, threads: int) -> Job:
    """Prepare `tasks` tasks of about equal size. For results to repeat, cut them without regard to `threads`."""
    workers = max(1, min(threads, tasks)) if work_bytes >= SHARE_BYTES else 1
    launch = routine.launcher(min(work_bytes, BATCH_BYTES))
    sharing = workers if work_bytes >= RELEASE_GIL_BYTES else KEEP_GIL
    trusted = _TRIAL_BYTES if work_bytes > _TRIAL_BYTES and holds_user_function(routine.options) else BATCH_BYTES
    if tasks <= workers or work_bytes <= trusted:
        return Job(partial(launch, sharing, 0, tasks), workers)

    def run_in_batches(*arguments: object) -> int:
        status, first, wanted = 0, 0, tasks * trusted // work_bytes
        while first < tasks:
            stop, began = min(first + max(1, wanted // workers) * workers, tasks), perf_counter()
            status |= launch(sharing, first, stop, *arguments)
            affordable = int(_BATCH_SECONDS * (stop - first) / (perf_counter() - began + 1e-9))
            first, wanted = stop, min(affordable, tasks * BATCH_BYTES // work_bytes)
        return status

    return Job(run_in_batches, workers)
