"""Reductions, windows, scans and sorts for NumPy arrays, on the best vector code for this CPU."""

import os

import kernels

# Hugging Face has a package named `kernels` too. When theirs is found first, in another folder, this joins ours to it.
_OUR_KERNELS = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "kernels")
if _OUR_KERNELS not in kernels.__path__:
    kernels.__path__.append(_OUR_KERNELS)

from dispatch.operators import Operator
from dispatch.selection import target, targets, use

__all__ = [
    "Operator",
    "target",
    "targets",
    "use",
]
