"""Run a family's cases: one process for each contender, and only one of them at work at a time."""

import itertools
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import numpy as np

from bench import accuracy, families, worker
from bench.inputs import Array
from bench.model import FLOOR, OURS, Case
from bench.results import Row, Timing

# Peers' settings that must be made before they are imported.
_ENVIRONMENT = {"JAX_PLATFORMS": "cpu", "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false"}


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn"))


class _Inputs:
    """Makes a case's inputs and writes them to files, keeping those of the case before."""

    def __init__(self, folder: Path) -> None:
        self._paths = (folder / str(number) for number in itertools.count())
        self._made: dict[Any, tuple[Any, Any]] = {}

    def prepare(self, case: Case) -> tuple[list[Any], tuple[Any, ...]]:
        """The inputs themselves, and what to send to a worker for each."""
        for stale in self._made.keys() - set(case.inputs):
            if isinstance(stored := self._made.pop(stale)[1], worker.Stored):
                stored.path.unlink()
        for spec in case.inputs:
            if spec not in self._made:
                self._made[spec] = self._make(spec)
        return [self._made[spec][0] for spec in case.inputs], tuple(self._made[spec][1] for spec in case.inputs)

    def _make(self, spec: Callable[[], Any]) -> tuple[Any, Any]:
        value = spec.memory() if isinstance(spec, Array) else spec()
        if not isinstance(value, np.ndarray):
            return value, value
        stored = worker.Stored(next(self._paths), value.dtype, value.shape)
        value.tofile(stored.path)
        return spec.arrange(value) if isinstance(spec, Array) else value, stored


def run(
    name: str,
    indices: Sequence[int],
    seconds: float,
    *,
    seed: int | None = None,
    peers: Sequence[str] | None = None,
    check: bool = True,
    progress: Callable[[str], None] = lambda _: None,
) -> Iterator[Row]:
    """Yield a row for each of the family's cases at `indices`, or with a seed, for its random cases."""
    family = families.load(name)
    os.environ.update(_ENVIRONMENT)
    contenders = [OURS, *(c for c in family.contenders if c != OURS and (peers is None or c in peers))]
    cases = [worker.find_case(name, seed, index) for index in indices]
    floor = [FLOOR] if any(case.goal.floor and case.inputs for case in cases) else []
    processes = {contender: new_process() for contender in contenders + floor}

    def attempt(job: worker.Job) -> worker.Outcome:
        try:
            return processes[job.contender].submit(worker.run, job).result()
        except BrokenProcessPool:
            processes[job.contender] = new_process()
            return worker.Outcome("failed", detail="the process crashed")

    try:
        progress("importing")
        for loading in [process.submit(worker.preload, name, contender) for contender, process in processes.items()]:
            loading.result()
        with tempfile.TemporaryDirectory(prefix="bench-") as folder:
            store = _Inputs(Path(folder))
            for number, (index, case) in enumerate(zip(indices, cases, strict=True), 1):
                inputs, stored = store.prepare(case)
                with np.errstate(all="ignore"):
                    right = family.reference(case, *inputs) if check and family.reference else None
                reference = None if right is None else accuracy.digest(right)
                timings, written = {}, 0
                for contender in contenders + (floor if case.goal.floor and case.inputs else []):
                    progress(f"{number}/{len(cases)} {case.name}: {contender}")
                    outcome = attempt(worker.Job(name, seed, index, contender, stored, seconds, written))
                    timings[contender] = _judge(case, contender, outcome, reference, contender in family.asides)
                    if contender == OURS:
                        written = sum(part.nbytes for part in outcome.result)
                nbytes = sum(x.nbytes for x in inputs if isinstance(x, np.ndarray))
                yield Row(case.name, case.nbytes or nbytes, case.goal, timings)
    finally:
        for process in processes.values():
            process.shutdown(cancel_futures=True)


def _judge(
    case: Case, contender: str, outcome: worker.Outcome, reference: list[accuracy.Digest] | None, aside: bool
) -> Timing:
    if outcome.status != "ok":
        return Timing(outcome.status, detail=outcome.detail, aside=aside)
    error = None if reference is None or contender == FLOOR else accuracy.error(outcome.result, reference)
    allowed = max([case.tolerance, *(part.eps for part in outcome.result)])
    wrong = contender == OURS and error is not None and error > allowed
    return Timing("wrong" if wrong else "ok", outcome.seconds, error, aside=aside)
