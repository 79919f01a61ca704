"""The target and thread count in force."""

import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

import numba

from kernels.jit import host
from kernels.jit.pool import MOST_THREADS
from kernels.targets import Target


@dataclass(frozen=True, eq=False)
class Settings:
    """One choice of target and threads. Each exists once, so it is a cheap key for a cache of plans."""

    target: Target
    threads: int


_settings = cache(Settings)


def _thread_count(value: Any, argument: str) -> int:
    try:
        count = int(value) if argument != "threads" else operator.index(value)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{argument}={value!r} is not a whole number") from None
    if count < 1:
        raise ValueError(f"{argument}={value!r} must be at least 1")
    return min(count, MOST_THREADS)


def _default_threads() -> int:
    if chosen := os.environ.get("DISPATCH_NUM_THREADS"):
        return _thread_count(chosen, "DISPATCH_NUM_THREADS")
    # OpenMP's variable may list one count a nesting level. It is not ours, so a value that we cannot use is no error.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min((outermost.isdecimal() and int(outermost)) or numba.config.NUMBA_DEFAULT_NUM_THREADS, MOST_THREADS)


FORCED_TARGET = os.environ.get("DISPATCH_TARGET")
AT_IMPORT = _settings(
    host.runnable_target(FORCED_TARGET, "DISPATCH_TARGET") if FORCED_TARGET else host.runnable()[0], _default_threads()
)
IN_FORCE = ContextVar("settings", default=AT_IMPORT)
current = IN_FORCE.get


def target() -> str:
    """The name of the target in use.

    >>> import dispatch
    >>> dispatch.target() in dispatch.targets()
    True
    """
    return current().target.name


def targets() -> list[str]:
    """The names of the targets that this CPU can run, best first.

    >>> import dispatch
    >>> dispatch.targets()[-1]
    'generic'
    """
    return [runnable.name for runnable in host.runnable()]


@contextmanager
def use(target: str | None = None, threads: int | None = None) -> Iterator[None]:
    """Use another target or thread count inside a `with` block, in the calling thread or task alone.

    >>> import dispatch
    >>> with dispatch.use("generic", threads=1):
    ...     dispatch.target()
    'generic'
    """
    outer = current()
    token = IN_FORCE.set(
        _settings(
            outer.target if target is None else host.runnable_target(target),
            outer.threads if threads is None else _thread_count(threads, "threads"),
        )
    )
    try:
        yield
    finally:
        IN_FORCE.reset(token)
