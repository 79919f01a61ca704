"""The cache of compiled code: used, never stale, self-repairing and optional."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import dispatch
from kernels.jit import store
from kernels.operators import OPERATORS
from kernels.operators.sums import Sum
from tests.support import ROOT, run_python

SCRIPT = """
import numpy as np, dispatch
from kernels.jit import backend
emitted, emit_module = [], backend.emit_module
backend.emit_module = lambda *arguments: emitted.append(1) or emit_module(*arguments)
print(dispatch.reduce(np.arange(100), "sum"), "compiled" if emitted else "cached")
"""


def run(folder, before="", **variables):
    return run_python("-c", before + SCRIPT, DISPATCH_CACHE_DIR=folder, **variables).stdout.strip()


def test_two_writers_then_a_reader_then_damage(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        assert {each.split()[0] for each in pool.map(run, [tmp_path] * 2)} == {"4950"}
    files = sorted(tmp_path.iterdir())
    assert run(tmp_path) == "4950 cached"
    for path in files:
        path.write_bytes(path.read_bytes()[:-100])
    assert run(tmp_path) == "4950 compiled"
    assert run(tmp_path) == "4950 cached"
    assert sorted(tmp_path.iterdir()) == files


def test_a_change_to_the_generator_is_never_served_old_code(tmp_path):
    for package in ("kernels", "dispatch"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    from_the_copy = f"import sys; sys.path[:] = [{str(tmp_path)!r}, *(p for p in sys.path if 'lib' in p.lower())]"
    assert run(tmp_path / "cache", from_the_copy) == "4950 compiled"
    with (tmp_path / "kernels" / "operators" / "sums.py").open("a") as source:
        source.write("\nSum.finish = lambda self, total, count, ddof: total + 1\n")
    assert run(tmp_path / "cache", from_the_copy) == "4951 compiled"


def test_nowhere_to_write(tmp_path):
    (tmp_path / "file").touch()  # not even root can make a folder inside a file
    assert run(tmp_path / "file" / "cache") == "4950 compiled"


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:10], lambda data: data + b"0", lambda data: data.replace(b"code", b"coda")],
)
def test_a_damaged_file_is_a_miss(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("DISPATCH_CACHE_DIR", str(tmp_path))
    store.write("key", ("name", b"code"))
    assert store.read("key") == ("name", b"code")
    (tmp_path / "key").write_bytes(damage((tmp_path / "key").read_bytes()))
    assert store.read("key") is None


def test_a_file_under_another_key_is_a_miss(tmp_path, monkeypatch):
    monkeypatch.setenv("DISPATCH_CACHE_DIR", str(tmp_path))
    store.write("key", b"code")
    (tmp_path / "key").rename(tmp_path / "other")
    assert store.read("other") is None


def test_users_functions_stay_off_the_disk(tmp_path):
    script = "import numpy as np, dispatch; print(dispatch.reduce(np.ones(3), lambda left, right: {}))"
    assert run_python("-c", script.format("left + right"), DISPATCH_CACHE_DIR=tmp_path).stdout == "3.0\n"
    assert run_python("-c", script.format("left * right"), DISPATCH_CACHE_DIR=tmp_path).stdout == "1.0\n"


def test_an_operator_defined_outside_the_package_is_never_served_stale(monkeypatch):
    for bonus in (1, 2):

        @dataclass(frozen=True)
        class Edited(Sum):
            def finish(self, total, count, ddof, bonus=bonus):
                return total + bonus

        monkeypatch.setitem(OPERATORS, f"edition_{bonus}", Edited)
        assert dispatch.reduce(np.arange(4), f"edition_{bonus}") == 6 + bonus
