"""Reductions, windows, scans and sorts for NumPy arrays, on the best vector code for this CPU."""

# ruff: noqa: E402

from pathlib import Path

import kernels

# Hugging Face has a package named `kernels` too. When theirs is found first, in another folder, this joins ours to it.
_OUR_KERNELS = str(Path(__file__).parents[1] / "kernels")
if _OUR_KERNELS not in kernels.__path__:
    kernels.__path__.append(_OUR_KERNELS)

from dispatch.operators import Operator
from dispatch.reduction import kernel, reduce
from dispatch.selection import target, targets, use

__all__ = [
    "Operator",
    "kernel",
    "reduce",
    "target",
    "targets",
    "use",
]
