"""How long kernels take to compile, over the sweeps' random cases."""

import os
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from unittest import mock

from bench import families, runner, worker
from bench.model import OURS
from bench.results import Survey


def _compile_times(name: str, seed: int, count: int) -> list[tuple[float, str]]:
    """Seconds for each kernel that the family's cases need, on every target. It runs in a process of its own."""
    with tempfile.TemporaryDirectory(prefix="bench-") as os.environ["DISPATCH_CACHE_DIR"]:
        import dispatch
        from kernels.jit.routine import Routine

        times, load, label = {}, Routine.load, ""

        def timed_load(routine: Routine) -> object:
            start, loaded = time.process_time(), load(routine)
            times.setdefault(routine, (time.process_time() - start, label))
            return loaded

        with mock.patch.object(Routine, "load", timed_load):
            for index in range(count):
                case = worker.find_case(name, seed, index)
                inputs = [make() for make in case.inputs]
                for target in dispatch.targets():
                    label = f"{case.name} ({target})"
                    with dispatch.use(target):
                        calls = families.load(name).contenders[OURS](case, *inputs)
                        (next(calls) if isinstance(calls, Iterator) else calls)()
        return list(times.values())


def survey(names: Sequence[str], seed: int, count: int) -> Survey:
    rows = []
    for name in names:
        if families.load(name).draw:
            with runner.new_process() as process:
                times = process.submit(_compile_times, name, seed, count).result()
            median, (longest, case) = statistics.median(seconds for seconds, _ in times), max(times)
            rows.append([families.load(name).title, str(len(times)), f"{median:.2f} s", f"{longest:.2f} s", case])
    note = "CPU time to emit and compile one kernel, from an empty cache, for random cases on every target that runs."
    return Survey("Compile times", note, ["family", "kernels", "median", "longest", "its case"], rows)
