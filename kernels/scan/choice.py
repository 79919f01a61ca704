"""From an operator and a plan to the routine that carries it out."""

from dataclasses import replace
from functools import cache

from kernels.jit.routine import Routine
from kernels.operators import Reducer
from kernels.reduce.totals import state_bytes
from kernels.scan.assignment import Scan
from kernels.scan.columns import scan_columns, widest_tile
from kernels.scan.fills import for_scanning
from kernels.scan.plan import Traits
from kernels.scan.rows import scan_rows
from kernels.segments.tracks import SHORT_ROWS
from kernels.targets import Target
from kernels.vector.context import planning


@cache
def traits_of(reducer: Reducer, item_bytes: int, target: Target) -> Traits:
    """What `plan_scan` needs to know, where one element of every input and output together take `item_bytes`."""
    reducer = for_scanning(reducer)
    with planning(target):
        lanes = reducer.running.lanes(mixed=False)
        return Traits(
            item_bytes,
            lanes,
            state_bytes(reducer),
            widest_tile(reducer),
            reducer.cost,
            reducer.exact,
            reducer.may_be_slow,
        )


def scan_routine(scan: Scan, loop: int, reverse: bool, target: Target) -> Routine:
    """The kernel that runs a plan's tasks."""
    scan = replace(scan, outcome=replace(scan.outcome, reducer=for_scanning(scan.outcome.reducer)))
    if loop > 0:
        return Routine(scan_columns, target, (scan, loop))
    return Routine(scan_rows, target, (scan, reverse, loop == SHORT_ROWS))
