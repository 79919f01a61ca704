"""The time from starting Python to a script's first result."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from os import environ, pathsep
from pathlib import Path

from bench.model import OURS, Call, Case, Family, Goal

# Numba imports SciPy's linear algebra if it can, which would charge the peer for what the benchmarks install.
_HIDE_SCIPY = "import sys; sys.modules['scipy'] = None"

_OURS = """
import numpy as np
import dispatch

print(dispatch.reduce(np.ones(1000, np.float32), "sum"))
"""

_NUMBA = """
import numpy as np
from numba import njit

@njit(cache=True)
def total(x):
    result = 0.0
    for value in x:
        result += value
    return result

print(total(np.ones(1000, np.float32)))
"""


def _script(source: str, case: Case) -> Iterator[Call]:
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        script = Path(folder, "script.py")
        script.write_text(_HIDE_SCIPY + source)

        def call() -> float:
            cache = tempfile.mkdtemp(dir=folder) if case.params["empty"] else folder
            env = {
                **environ,
                "DISPATCH_CACHE_DIR": cache,
                "NUMBA_CACHE_DIR": cache,
                "PYTHONPATH": pathsep.join(sys.path),
            }
            env.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
            return float(subprocess.run([sys.executable, script], env=env, capture_output=True, check=True).stdout)

        yield call


FAMILY = Family(
    title="Start-up",
    cases=[
        Case("warm cache", params={"empty": False}, goal=Goal(1 / 1.4, floor=False), min_samples=3),
        Case("empty cache", params={"empty": True}, goal=Goal(1 / 2, floor=False), min_samples=3),
    ],
    contenders={OURS: partial(_script, _OURS), "numba": partial(_script, _NUMBA)},
    reference=lambda _: 1000.0,
    note=(
        "A script that sums 1,000 values, beside one with a minimal `@njit(cache=True)` loop. The goal is at most 1.4 "
        "times its time with a warm cache, and twice with an empty one. SciPy is hidden from both."
    ),
)
