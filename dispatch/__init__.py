"""Reductions, windows, scans and sorts for NumPy arrays, on the best vector code for this CPU."""

from pathlib import Path

import kernels

# Hugging Face has a package named `kernels` too. When theirs is found first, in another folder, this joins ours to it.
_OUR_KERNELS = str(Path(__file__).parents[1] / "kernels")
if _OUR_KERNELS not in kernels.__path__:
    kernels.__path__.append(_OUR_KERNELS)

from dispatch import njit as _njit  # noqa: F401 (tells Numba about the calls)
from dispatch.blocks import block_reduce
from dispatch.differences import adjacent_difference
from dispatch.elementwise import combine
from dispatch.keys import reduce_by_key, run_length, scan_by_key
from dispatch.operators import Operator
from dispatch.order import argsort, merge, sort
from dispatch.reduction import kernel, reduce
from dispatch.rolling import rolling
from dispatch.scans import scan, segment_scan
from dispatch.segments import segment_reduce
from dispatch.selection import target, targets, use
from dispatch.windows import reduce_window

__all__ = [
    "Operator",
    "adjacent_difference",
    "argsort",
    "block_reduce",
    "combine",
    "kernel",
    "merge",
    "reduce",
    "reduce_by_key",
    "reduce_window",
    "rolling",
    "run_length",
    "scan",
    "scan_by_key",
    "segment_reduce",
    "segment_scan",
    "sort",
    "target",
    "targets",
    "use",
]
