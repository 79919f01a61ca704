"""What runs in a contender's own process: load the inputs, set up, and time the call."""

import contextlib
import importlib
import math
import time
import timeit
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bench import accuracy, families
from bench.inputs import Array
from bench.model import FLOOR, OURS, Call, Case, Unsupported

_BATCH_SECONDS = 5e-4
_IDLE_SECONDS = 5e-3  # Longer than a scheduler tick, at which other threads' CPU time is counted.


@dataclass(frozen=True)
class Stored:
    """An input on disk, from which each process reads a copy of its own."""

    path: Path
    dtype: np.dtype
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Job:
    """One contender on one case. Cases hold functions, so the worker looks the case up again."""

    family: str
    seed: int | None
    index: int
    contender: str
    inputs: tuple[Any, ...]
    seconds: float
    written: int = 0  # The size of our result, for the floor.


@dataclass(frozen=True)
class Outcome:
    status: str  # "ok", "missing", "unsupported" or "failed"
    seconds: float = math.nan
    result: list[accuracy.Digest] = field(default_factory=list)
    detail: str = ""


def find_case(family: str, seed: int | None, index: int) -> Case:
    """The family's case number `index`, or with a seed, its random case of that number."""
    found = families.load(family)
    if seed is None:
        return found.cases[index]
    return found.draw(np.random.default_rng([seed, index, *family.encode()]))


def preload(family: str, contender: str) -> None:
    """Do the slow imports now, while nothing is being timed."""
    warnings.simplefilter("ignore")
    families.load(family)
    with contextlib.suppress(ImportError):  # `run` reports it.
        importlib.import_module("bench.stream" if contender == FLOOR else contender.split(maxsplit=1)[0])


def chosen_target() -> str:
    import dispatch

    return dispatch.target()


def run(job: Job) -> Outcome:
    others_before = _other_threads_time()
    try:
        return _measure(job)
    except Exception as problem:
        detail = f"{type(problem).__name__}: {problem}".splitlines()[0][:200]
        # These are the ways in which libraries refuse a type or a layout.
        refusal = isinstance(problem, TypeError | NotImplementedError) and job.contender not in (OURS, FLOOR)
        if isinstance(problem, ModuleNotFoundError):
            return Outcome("missing", detail=detail)
        return Outcome("unsupported" if refusal or isinstance(problem, Unsupported) else "failed", detail=detail)
    finally:
        _wait_until_idle(others_before)


_loaded: dict[Stored, np.ndarray] = {}


def _load(job: Job, case: Case) -> list[Any]:
    stored = [each for each in job.inputs if isinstance(each, Stored)]
    for stale in _loaded.keys() - set(stored):
        del _loaded[stale]
    for each in stored:
        if each not in _loaded:
            _loaded[each] = np.fromfile(each.path, np.uint8).view(each.dtype).reshape(each.shape)
    values = [_loaded[each] if isinstance(each, Stored) else each for each in job.inputs]
    if case.in_place:
        values[0] = values[0].copy()
    if job.contender == FLOOR:
        return [value for value in values if isinstance(value, np.ndarray)]
    return [spec.arrange(v) if isinstance(spec, Array) else v for spec, v in zip(case.inputs, values, strict=True)]


def _measure(job: Job) -> Outcome:
    case = find_case(job.family, job.seed, job.index)
    inputs = _load(job, case)
    if job.contender == FLOOR:
        from bench import stream

        calls = stream.calls(inputs, job.written, case.in_place)
    else:
        calls = families.load(job.family).contenders[job.contender](case, *inputs)
    best, result = math.inf, None
    for call in calls if isinstance(calls, Iterator) else [calls]:
        first = call()  # Compiles, and fills the CPU's caches.
        if result is None:
            result = [] if first is None else accuracy.digest(first)
        del first
        best = min(best, best_time(call, job.seconds, case.min_samples))
    if result is None:
        raise Unsupported("nothing to time")
    return Outcome("ok", best, result)


def best_time(call: Call, seconds: float, min_samples: int = 1) -> float:
    """Seconds a call in the fastest batch. Batches run for `seconds`, or longer for a slow call to get a few."""
    timer, start = timeit.Timer(call), time.perf_counter()
    best, number, samples = math.inf, 1, 0
    while True:
        elapsed = timer.timeit(number)
        if elapsed < _BATCH_SECONDS:
            number = math.ceil(number * min(10, 1.2 * _BATCH_SECONDS / max(elapsed, 1e-9)))
            continue
        best, samples = min(best, elapsed / number), samples + 1
        time_box = seconds * (1 if samples >= 5 else 4 if samples >= 2 else 16)
        if samples >= min_samples and time.perf_counter() - start >= time_box:
            return best


def _other_threads_time() -> float:
    return time.process_time() - time.thread_time()


def _wait_until_idle(before: float) -> None:
    """Let this process's thread pools stop spinning, so that they take no core from the next contender."""
    for _ in range(100):
        now = _other_threads_time()
        if now - before < _IDLE_SECONDS / 5:
            return
        before = now
        time.sleep(_IDLE_SECONDS)
