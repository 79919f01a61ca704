"""Touching the huge pages of a new result before they are needed.

Threads that reached a new page together would each clear a copy of it, and all but one would be thrown away.
"""

from typing import Any

from kernels.elements import INT64
from kernels.scan.assignment import Assignment
from kernels.vector import Operand, Pointer, Value, atomics, leaves, maximum, minimum, when

_HUGE_PAGE = 2 << 20
_AHEAD_BYTES = 2 * _HUGE_PAGE


def claim_page(work: Assignment, outputs: Any, start: Value, stop: Value, takers: Operand = 1) -> None:
    """Touch any page that begins a fixed way ahead of a track's rows from `start` to `stop`, and change nothing.

    If several `takers` go through the same rows, they have the pages in turn.
    """
    for output in leaves(outputs):
        stride = work.plan.output_stride * output.type.size
        ahead = _AHEAD_BYTES // abs(stride) + INT64.size  # the word that is touched lies inside the track's span
        origin = output.address - minimum(stride, 0) * (work.plan.length - 1)
        pages = [(origin + (row + ahead) * stride) & -_HUGE_PAGE for row in (start, stop)]
        with when((pages[0] != pages[1]) & (stop + ahead + INT64.size < work.plan.length), likely=False):
            page = maximum(*pages)
            with when((page // _HUGE_PAGE + work.worker) % takers == 0):
                atomics.replace(Pointer.at(page, INT64), 0, 0)
