"""Forks, concurrent callers, the GIL, Ctrl-C and exit. What could hang runs in its own interpreter."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dispatch
from tests.support import run_python

PRELUDE = """
import atexit, os, signal, sys, threading, time
import numpy as np, dispatch
x = np.arange(4_000_000)
def works():
    return dispatch.reduce(x, "sum") == x.sum() and (dispatch.reduce(x.reshape(-1, 1000), "max", 0) == x[-1000:]).all()
def in_child(check):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(0 if check() else 1)
    return os.waitpid(child, 0)[1] == 0
"""
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def run(script, **variables):
    return run_python("-c", PRELUDE + script, DISPATCH_NUM_THREADS=3, **variables).stdout.split()


@forks
def test_fork_after_and_during_threaded_calls():
    script = """
print(works(), in_child(lambda: works() and in_child(works)))
def keep_calling():
    while True:
        works()
threading.Thread(target=keep_calling, daemon=True).start()
print(all(in_child(works) for _ in range(10)), works())
"""
    assert run(script) == ["True"] * 4


@forks
def test_fork_during_a_compile(tmp_path):
    script = """
from kernels.jit import backend
compiling, emit_module = threading.Event(), backend.emit_module
def slowly(*arguments):
    backend.emit_module = emit_module
    compiling.set()
    time.sleep(0.3)
    return emit_module(*arguments)
backend.emit_module = slowly
thread = threading.Thread(target=lambda: print(works(), flush=True))
thread.start()
compiling.wait()
found = in_child(works)
thread.join()
print(found)
"""
    assert run(script, DISPATCH_CACHE_DIR=tmp_path) == ["True"] * 2


FAMILIES = """
values = np.random.default_rng(0).random(300_000, np.float32)
offsets, keys = np.arange(0, 300_001, 100), np.arange(300_000) // 100
def every_family():
    return [result.tobytes() for result in (
        dispatch.scan(values, "sum"),
        dispatch.segment_scan(values, "sum", offsets),
        dispatch.reduce_by_key(values, "sum", keys)[1],
        dispatch.rolling(values, "sum", 100),
        dispatch.reduce_window(values, "sum", 100),
        dispatch.argsort(values),
        dispatch.merge(dispatch.sort(values), dispatch.sort(values)),
    )]
"""


@forks
def test_every_family_under_concurrent_callers_and_after_a_fork():
    script = """
from concurrent.futures import ThreadPoolExecutor
found = list(ThreadPoolExecutor(4).map(lambda _: every_family(), range(8)))
with dispatch.use(threads=1):
    alone = every_family()
print(found == [alone] * 8, in_child(lambda: every_family() == alone))
"""
    assert run(FAMILIES + script) == ["True"] * 2


def test_concurrent_first_calls(tmp_path):
    script = """
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-5)
start, table = threading.Barrier(8), x.reshape(-1, 1000)
def call(number):
    op, axis = ["sum", "max"][number % 2], [None, 0][number // 2 % 2]
    expected, dst = getattr(table, op)(axis), np.zeros_like(x)
    start.wait()
    right = all((dispatch.reduce(table, op, axis) == expected).all() for _ in range(20))
    right &= dispatch.reduce(x, lambda left, right: right) == x[-1]
    return right and (dispatch.combine(dst, x, op) == x).all()
print(*ThreadPoolExecutor(8).map(call, range(8)))
"""
    assert run(script, DISPATCH_CACHE_DIR=tmp_path) == ["True"] * 8


def test_callers_with_their_own_thread_counts_share_the_pool():
    def call(threads):
        x = np.full(300_000 + 1000 * threads, threads)
        with dispatch.use(threads=threads):
            return {int(dispatch.reduce(x, "sum")) for _ in range(1000)} == {threads * len(x)}

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(call, [2, 3, 5, 9]))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: dispatch.reduce(x, "sum"),
        lambda x: dispatch.reduce(x.reshape(1000, -1), "sum", 0),
        lambda x: dispatch.kernel("sum", x.dtype)(x),
        lambda x: dispatch.combine(x[:2_000_000], x[2_000_000:], "sum"),
    ],
)
def test_the_gil_is_released(call):
    x, calling, seen = np.zeros(4_000_000), threading.Event(), []
    call(x)
    other = threading.Thread(target=lambda: seen.append(calling.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # the other thread now runs only if this one lets go
    try:
        other.start()
        calling.set()
        for _ in range(1000):
            if not seen:
                call(x)
        assert seen
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")
def test_ctrl_c_stops_a_call_over_terabytes():
    script = """
signal.signal(signal.SIGVTALRM, lambda *_: signal.raise_signal(signal.SIGINT))
def endless(*shape, part=np.ones(1, np.float32)):
    return np.broadcast_to(part, shape)
row = np.ones(4096, np.float32)
for x_, op, axis in [
    (endless(2**42), "sum", None),
    (endless(2**15, 2**27), "var", 1),
    (endless(2**28, 4096, part=row), "sum", 0),
    (endless(2**28, 4096, part=row), "argmax", None),
    (endless(2**28, 4096, part=row), lambda left, right: left + right, 0),
]:
    for _ in range(2):  # the first may be stopped while it compiles
        start = time.process_time()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.15)
        try:
            dispatch.reduce(x_, op, axis)
        except KeyboardInterrupt:
            print(time.process_time() - start < 8, flush=True)
print(works())
"""
    assert run(script) == ["True"] * 11


@pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")
def test_ctrl_c_stops_every_family_part_way():
    """Either the call would take far longer, or it shows how far it got in `out`."""
    script = """
signal.signal(signal.SIGPROF, lambda *_: signal.raise_signal(signal.SIGINT))
def ones(length):
    return np.broadcast_to(np.float32(1), length)
before = every_family()
for call, length in [
    (lambda x, out: dispatch.scan(x, "sum", out=out), 2**28),
    (lambda x, out: dispatch.segment_scan(x, "sum", [0, 5, len(x)], out=out), 2**28),
    (lambda x, out: dispatch.rolling(x, "sum", 9, out=out), 2**28),
    (lambda x, out: dispatch.reduce_window(x, "sum", 9, padding="same", out=out), 2**28),
    (lambda x, _: dispatch.segment_reduce(x, "sum", np.linspace(0, len(x), 2**10 + 1, dtype=int)), 2**44),
    (lambda x, _: dispatch.segment_reduce(x, "sum", np.zeros(2**20, int), np.full(2**20, len(x) >> 24)), 2**44),
    (lambda x, _: dispatch.run_length(x), 2**35),
]:
    call(ones(4096), None)
    out, start = np.zeros(min(length, 2**28), np.float32), time.process_time()
    signal.setitimer(signal.ITIMER_PROF, 0.02)
    try:
        call(ones(length), out)
    except KeyboardInterrupt:
        print(time.process_time() - start < 3 and not out[::4096].all(), flush=True)
print(every_family() == before)
"""
    assert run(FAMILIES + script) == ["True"] * 8


@pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")
def test_ctrl_c_stops_slow_functions_and_long_passes():
    """Signals that arrive during one launch are answered once, so only a call that is cut up sees a sixth."""
    script = """
import math
def slow(left, right):
    for _ in range(100):
        left = math.sin(left)
    return left < right
def count(*_):
    seen.append(1)
    if len(seen) == 6:
        raise KeyboardInterrupt
signal.signal(signal.SIGPROF, count)
before, few = every_family(), np.random.default_rng(0).random(2**22, np.float32)
many = np.broadcast_to(np.float32(1), 2**36)
for call, given in [
    (lambda x: dispatch.combine(x.copy(), x, slow), few),
    (lambda x: dispatch.scan(x, slow), few),
    (lambda x: dispatch.segment_reduce(x, slow, np.arange(0, len(x) + 1, 64)), few),
    (lambda x: dispatch.run_length(x, equal=slow), few),
    (lambda x: dispatch.argsort(x, slow), few),
    (lambda x: dispatch.block_reduce(x, "var", len(x) // 4), many),
    (lambda x: dispatch.reduce_by_key(x, "sum", x), many[: 2**32]),
]:
    call(given[:4096])
    seen = []
    signal.setitimer(signal.ITIMER_PROF, 0.03, 0.03)
    try:
        call(given)
    except KeyboardInterrupt:
        print("stopped", flush=True)
    signal.setitimer(signal.ITIMER_PROF, 0)
print(every_family() == before)
"""
    assert run(FAMILIES + script) == ["stopped"] * 7 + ["True"]


def test_ctrl_c_while_a_kernel_compiles_or_loads(tmp_path):
    """It arrives at the worst moment: while LLVM is calling back into Python."""
    script = """
def interrupt(frame, event, _):
    if event == "call" and "object_cache_" in frame.f_code.co_name:
        sys.setprofile(None)
        signal.raise_signal(signal.SIGINT)
sys.setprofile(interrupt)
try:
    works()
except KeyboardInterrupt:
    print(works())
"""
    for _ in ("compiling", "loading"):
        assert run(script, DISPATCH_CACHE_DIR=tmp_path) == ["True"]


def test_idle_workers_use_no_processor_time():
    script = """
works()
time.sleep(0.2)
start = time.process_time()
time.sleep(0.5)
print(time.process_time() - start < 0.05)
"""
    assert run(script, OPENBLAS_NUM_THREADS=1) == ["True"]


@pytest.mark.skipif(sys.platform != "linux", reason="counts the threads in /proc")
def test_large_calls_use_as_many_threads_as_asked():
    script = """
def threads():
    return len(os.listdir("/proc/self/task"))
before = threads()
for count in (1, None, 5):
    with dispatch.use(threads=count):
        works()
    print(threads() - before + 1)
"""
    assert run(script) == ["1", "3", "5"]


def test_calls_at_interpreter_exit():
    script = """
def keep_calling():
    while True:
        every_family()
atexit.register(lambda: print(every_family() == before, dispatch.reduce(x, lambda left, right: right) == x[-1]))
before = every_family()
threading.Thread(target=keep_calling, daemon=True).start()
"""
    assert run(FAMILIES + script) == ["True"] * 2


def test_a_finaliser_does_not_wait_for_a_compile_that_will_never_end():
    """Python stops daemon threads before it drops the modules. Kernels that are already loaded still run."""
    script = """
import builtins
from kernels.jit import backend
class Late:
    def __del__(self, reduce=dispatch.reduce, x=x, write=os.write, failure=RuntimeError):
        write(1, b"%d " % reduce(x, "max"))
        try:
            reduce(x, "min")
        except failure:
            write(1, b"refused")
dispatch.reduce(x, "max")
builtins.late, held = Late(), threading.Event()
threading.Thread(target=lambda: (backend.compiler_lock().acquire(), held.set(), time.sleep(999)), daemon=True).start()
held.wait()
"""
    assert run(script) == ["3999999", "refused"]


def test_a_huge_window_at_interpreter_exit():
    script = """
import atexit, numpy as np, dispatch
dispatch.sliding.BATCH_BYTES = 1  # every task now counts as huge
atexit.register(lambda: print(dispatch.rolling(np.arange(9000.0), "var", 3, ddof=1)[-1]))
"""
    assert float(run_python("-c", script).stdout) == pytest.approx(1)
