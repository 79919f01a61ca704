"""The choice of target and threads."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import dispatch
from dispatch import selection
from kernels.jit import host
from kernels.targets import TARGETS
from tests.support import run_python

FOREIGN = next(name for name in TARGETS if name not in dispatch.targets())
AVX2 = {"avx2", "fma", "f16c", "popcnt"}
AVX512 = {"avx512f", "avx512bw", "avx512dq", "avx512vl"}


@pytest.mark.parametrize(
    ("architecture", "features", "expected"),
    [
        ("x86_64", {"sse4.2"}, ["generic"]),
        ("x86_64", AVX2 - {"f16c"}, ["generic"]),
        ("x86_64", AVX2 | {"avx512f"}, ["avx2", "generic"]),
        ("x86_64", AVX2 | AVX512, ["avx512", "avx2", "generic"]),
        ("aarch64", {"neon"}, ["neon", "generic"]),
        ("aarch64", {"neon", "fullfp16"}, ["neonfp16", "neon", "generic"]),
        ("powerpc64le", set(), ["generic"]),
    ],
)
def test_targets_follow_features(architecture, features, expected, monkeypatch):
    monkeypatch.setattr(host, "ARCHITECTURE", architecture)
    monkeypatch.setattr(host, "features", lambda: features)
    assert dispatch.targets() == expected


def test_use_nests_and_is_undone_by_an_error():
    before = selection.current()
    with pytest.raises(KeyError), dispatch.use("generic"), dispatch.use(threads=5):
        assert (dispatch.target(), selection.current().threads) == ("generic", 5)
        raise KeyError
    assert selection.current() is before


def test_use_is_local_to_a_thread():
    with ThreadPoolExecutor(1) as other:
        before = other.submit(selection.current).result()
        with dispatch.use(threads=99):
            assert other.submit(selection.current).result() is before


def test_use_is_local_to_a_task():
    async def threads_after_a_pause(threads):
        with dispatch.use(threads=threads):
            await asyncio.sleep(0)
            return selection.current().threads

    async def both():
        return await asyncio.gather(threads_after_a_pause(3), threads_after_a_pause(4))

    assert asyncio.run(both()) == [3, 4]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"target": "sse9"}, ValueError, "target='sse9'.*generic"),
        ({"target": FOREIGN}, ValueError, f"target='{FOREIGN}' needs.*generic"),
        ({"threads": 0}, ValueError, "threads=0"),
        ({"threads": 1.5}, TypeError, "threads=1.5"),
    ],
)
def test_use_refuses(options, error, message):
    with pytest.raises(error, match=message), dispatch.use(**options):
        pass


REPORT = "import dispatch; print(dispatch.target(), dispatch.selection.current().threads)"


def test_the_environment_sets_target_and_threads():
    chosen = run_python("-c", REPORT, DISPATCH_TARGET="generic", DISPATCH_NUM_THREADS=5, OMP_NUM_THREADS=3)
    assert chosen.stdout.split() == ["generic", "5"]
    assert run_python("-c", REPORT, OMP_NUM_THREADS="3,2").stdout.split() == [dispatch.targets()[0], "3"]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_threads_default_to_the_cpus_that_the_process_may_use():
    confine = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
    assert run_python("-c", confine + REPORT, OMP_NUM_THREADS="many").stdout.split()[1] == "1"


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("DISPATCH_TARGET", "sse9", "generic"),
        ("DISPATCH_TARGET", FOREIGN, "generic"),
        ("DISPATCH_NUM_THREADS", "0", "1"),
    ],
)
def test_a_bad_variable_stops_the_import(name, value, advice):
    complaint = run_python("-c", "import dispatch", check=False, **{name: value}).stderr.splitlines()[-1]
    assert complaint.startswith(f"ValueError: {name}='{value}'")
    assert advice in complaint


def test_the_report_names_the_target_and_runs_beside_numpy():
    report = run_python("-m", "dispatch", DISPATCH_TARGET="generic").stdout
    assert "Target: generic (set by DISPATCH_TARGET)" in report
    assert all(name in report for name in (*TARGETS, *host.features()))
    ours, numpys = (float(report.split(label)[1].split()[0]) for label in ("dispatch.reduce", "np.sum"))
    assert ours == pytest.approx(numpys, rel=1e-5)


def test_slow_libraries_are_not_imported():
    script = """
import sys, numpy as np, dispatch
dispatch.reduce(np.ones(3, np.float16), "sum"), dispatch.reduce(np.ones((3, 3)), "max", 0)
dispatch.combine(np.ones(3), np.ones(3), "sum")
print(*{"ml_dtypes", "torch", "jax", "pandas", "polars", "pyarrow", "dask"} & sys.modules.keys())
"""
    assert run_python("-c", script).stdout.split() == []
