"""The benchmark harness reports the truth. Nothing here depends on how long anything takes."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dispatch
from bench import accuracy, families, growth, report, results, runner, stream, tables, worker
from bench.inputs import LAYOUTS, Array, draw_array
from bench.model import FLOOR, OURS, Case, Family, Goal, Unsupported
from bench.results import Row, Survey, Table, Timing

ROOT = Path(__file__).parent.parent
MACHINE = {"hardware": "a CPU", "target": "generic", "versions": "Python 3"}


def row(ours, peer, floor=None, goal=None, name="case"):
    timings = {OURS: Timing("ok", ours), "peer": Timing("ok", peer), "absent": Timing("missing")}
    timings["aside"] = Timing("ok", 1e-9, aside=True)
    return Row(name, 1000, goal or Goal(), timings | ({FLOOR: Timing("ok", floor)} if floor else {}))


@pytest.mark.parametrize(
    "measured, verdict",
    [
        (row(1.0, 2.0), "met"),
        (row(1.0, 1.9), "short"),
        (row(1.0, 1.0, floor=0.85), "met"),
        (row(1.0, 1.0, floor=0.8), "short"),
        (row(1.0, 0.9), "behind"),
        (row(1.0, 0.9, floor=1.0), "behind"),
        (row(1.0, 0.5, goal=Goal(1, slack=0.5)), "met"),
        (row(1.0, None), "no peer"),
    ],
)
def test_verdict(measured, verdict):
    assert measured.verdict == verdict


def test_ratio_leaves_out_the_floor_and_asides():
    assert row(2.0, 6.0, floor=1.0).ratio == 3
    assert results.geometric_mean([row(1.0, 2.0), row(1.0, 8.0), row(1.0, None)]) == pytest.approx(4)


@pytest.mark.parametrize(
    "result, right, error",
    [
        ([1, 4], [1, 4], 0),
        ([2, 4], [1, 4], 0.25),
        ((1, 5), (1, 4), 0.25),
        ([np.nan, 4], [np.nan, 4], 0),
        ([np.nan, 4], [1, 4], math.inf),
        ([1, 4], [np.inf, 4], math.inf),
        ([1], [1, 1], math.inf),
        (np.asfortranarray([[1, 2], [3, 4]]), [[1, 2], [3, 4]], 0),
    ],
)
def test_error(result, right, error):
    assert accuracy.error(accuracy.digest(result), accuracy.digest(right)) == error


@pytest.mark.parametrize("layout", LAYOUTS)
def test_inputs_have_their_layout(layout):
    x = Array((3, 5), layout=layout)()
    strides = {"F": (4, 12), "sliced": (40, 8), "reversed": (20, -4)}.get(layout, (20, 4))
    assert (x.shape, x.strides, x.dtype.isnative) == ((3, 5), strides, layout != "swapped")
    assert np.abs(x).max() < 10


def test_drawn_arrays_are_at_least_32_kb():
    rng = np.random.default_rng(0)
    assert min(draw_array(rng).nbytes for _ in range(500)) >= 32 * 1024 - 8


@pytest.mark.parametrize("name", families.names())
def test_family_is_well_formed(name):
    family = families.load(name)
    assert OURS in family.contenders
    assert set(family.asides) <= set(family.contenders)
    assert len({case.name for case in family.cases}) == len(family.cases) > 0
    if family.draw:
        first, again, other = ([worker.find_case(name, seed, i).name for i in range(50)] for seed in (1, 1, 2))
        assert first == again != other


def floor_inputs(*sizes):
    buffers = [np.zeros(size + 64, np.uint8) for size in sizes]
    return [buffer[-buffer.ctypes.data % 64 :][:size] for buffer, size in zip(buffers, sizes, strict=True)]


@pytest.mark.parametrize("sizes, written", [((64 * 2051,), 0), ((64 * 1501, 64 * 703, 64 * 3), 64 * 1501)])
def test_floor_reads_every_cache_line(sizes, written):
    inputs = floor_inputs(*sizes)
    for call in stream.calls(inputs, written, in_place=False):
        assert call() == 0
        for x in inputs:
            for line in range(x.size // 64):
                x[line * 64 + line % 64] = 1
                assert call() == 1
                x[line * 64 + line % 64] = 0


def test_floor_writes_every_cache_line():
    dst, src = floor_inputs(64 * 1501, 64 * 1501)
    for call in stream.calls([dst, src], 0, in_place=True):
        dst[:] = 0
        call()
        assert dst.all()
        assert not src.any()


def refuse(case, x):
    raise Unsupported


def absent(case, x):
    import no_such_library  # noqa: F401


def crash(case, x):
    import os

    os._exit(1)


# Run by the test below, whose worker processes import it from here.
FAMILY = Family(
    "Trial",
    [Case(name, (Array((100,)),), {"by": by}, Goal(floor=False)) for name, by in (("right", 0), ("off by one", 1))],
    {
        OURS: lambda case, x: lambda: x.sum() + case.params["by"],
        "sloppy": lambda case, x: lambda: 2 * x.sum(),
        "refuse": refuse,
        "absent": absent,
        "crash": crash,
    },
    reference=lambda case, x: math.fsum(x),
)


def test_every_outcome_is_reported_as_what_it_is(monkeypatch):
    monkeypatch.setattr(runner, "new_process", lambda new=runner.new_process: with_trial_family(new()))
    monkeypatch.setattr(families, "load", lambda name: FAMILY)
    right, wrong = runner.run("trial", [0, 1], 1e-3)
    statuses = {name: timing.status for name, timing in right.timings.items()}
    assert statuses == {OURS: "ok", "sloppy": "ok", "refuse": "unsupported", "absent": "missing", "crash": "failed"}
    assert right.timings["sloppy"].error == pytest.approx(1)
    assert right.fastest_peer == "sloppy"
    assert "absent missing" in tables.cells(right)[-1]
    assert wrong.verdict == "wrong"


def with_trial_family(process):
    process.submit(use_trial_family).result()
    return process


def use_trial_family():
    families.load = lambda name: FAMILY


def bench(*arguments):
    return subprocess.run([sys.executable, "-m", "bench", *arguments], cwd=ROOT, capture_output=True, text=True)


def test_saving_merges_cases_in_the_familys_order(tmp_path):
    for pattern in ("^sum n=10$", "^max n=10$"):
        done = bench("small", "-k", pattern, "--save", "--results", tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
    saved = results.load(tmp_path / "small.json")
    assert [each.name for each in saved.rows] == ["max n=10", "sum n=10"]
    assert all(each.ratio and each.timings[OURS].error < 1e-6 for each in saved.rows)


@pytest.mark.parametrize(
    "arguments, complaint",
    [
        (["wohle"], "wohle"),
        (["whole", "-p", "nupmy"], "nupmy"),
        (["whole", "-k", "no such case"], "no case matches"),
        (["whole", "--quick", "--save"], "full method"),
        (["whole", "--target", "avx9"], "avx9"),
    ],
)
def test_bad_arguments_are_refused(arguments, complaint):
    done = bench(*arguments)
    assert done.returncode != 0
    assert complaint in done.stderr
    assert "Traceback" not in done.stderr


def trial_table():
    rows = [row(1.0, 8.0, name="big win"), row(1.0, 1.5, name="small win"), row(1.0, 0.5, name="defeat")]
    return Table("Trial", "A note.", "python -m bench trial", MACHINE, rows)


def test_page_lists_every_loss():
    page = report.page({"trial": trial_table()}, [])
    assert "defeat" in page[page.index("## Losses") :]
    assert "small win" not in page
    assert "| [Trial](benchmarks/trial.md) | generic | 3 | 1.82x | 0.50x | 8.00x | 1 | 1 |" in page


def test_report_is_made_from_saved_results(tmp_path):
    pytest.importorskip("matplotlib")
    results.save(trial_table(), tmp_path / "trial.json")
    results.save(survey := Survey("Costs", "A note.", ["call", "time"], [["sum", "1 s"]]), tmp_path / "costs.json")
    report.write(tmp_path, tmp_path)
    assert (tmp_path / "benchmarks.md").read_text(encoding="utf-8") == report.page({"trial": trial_table()}, [survey])
    assert "small win" in (tmp_path / "benchmarks" / "trial.md").read_text(encoding="utf-8")
    assert "Trial: 1.8x" in (tmp_path / "benchmarks.svg").read_text(encoding="utf-8")


def test_the_compile_survey_sees_a_kernel_for_each_target():
    title, kernels, *_ = bench("compiles", "whole", "-n", "1").stdout.splitlines()[-1].strip("| ").split(" | ")
    assert title == families.load("whole").title
    assert int(kernels) >= len(dispatch.targets())


def test_scratch_memory_leaves_out_the_result():
    _, scratch = growth._cost(lambda: np.ones(3_000_000, np.uint8)[::3].copy())
    assert scratch == pytest.approx(3_000_000, rel=0.01)
