"""`python -m dispatch`: what this CPU has, which target that selects, and one reduction beside NumPy's."""

import textwrap
import timeit
from collections.abc import Callable

import numpy as np

import dispatch
from dispatch import selection
from kernels.jit import host, store
from kernels.targets import TARGETS


def _describe_choice() -> None:
    print(
        textwrap.fill(f"CPU: {host.ARCHITECTURE} with {' '.join(sorted(host.features()))}", 100, subsequent_indent="  ")
    )
    for target in TARGETS.values():
        missing = host.lacks(target)
        print(f"  {target.name:9} {'needs ' + ', '.join(missing) if missing else f'runs, {target.vector_bits} bits'}")
    reason = "set by DISPATCH_TARGET" if selection.FORCED_TARGET else "the best that this CPU can run"
    print(f"Target: {dispatch.target()} ({reason})\nThreads: {selection.current().threads}\nCache: {store.folder()}")


def _report(label: str, call: Callable[[], object], size: int) -> float:
    result, seconds = call(), min(timeit.repeat(call, number=1, repeat=20))
    print(f"  {label:16} {result!s:14} {seconds * 1e6:9.1f} us {size / seconds / 1e9:7.1f} GB/s")
    return seconds


def main() -> None:
    """Print the report."""
    _describe_choice()
    x = np.random.default_rng(0).random(1_000_000, np.float32)
    print(f"\nThe sum of {x.size:,} float32 values, which is {x.sum(dtype=np.float64):.3f}:")
    ours = _report("dispatch.reduce", lambda: dispatch.reduce(x, "sum"), x.nbytes)
    numpy = _report("np.sum", lambda: np.sum(x), x.nbytes)
    print(f"  {numpy / ours:.1f}x NumPy's speed")


if __name__ == "__main__":
    main()
