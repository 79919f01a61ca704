"""From an operator and a plan to the routines that carry it out."""

from functools import cache

from kernels.jit.routine import Routine
from kernels.operators import Reducer
from kernels.operators.base import ACCUMULATORS
from kernels.reduce import drivers
from kernels.reduce.abreast import bundle_size
from kernels.reduce.plan import ALONG, MOST_CHANNELS, Traits
from kernels.reduce.source import Source
from kernels.reduce.totals import Outcome, state_bytes
from kernels.reduce.whole import reduce_whole
from kernels.targets import Target
from kernels.vector import Access, each
from kernels.vector.context import planning


@cache
def traits_of(reducer: Reducer, item_bytes: int, target: Target) -> Traits:
    """What `plan_reduction` needs to know, for inputs whose elements together take `item_bytes`."""
    with planning(target):
        return Traits(
            item_bytes=item_bytes,
            row_lanes=reducer.lanes(mixed=True),
            column_lanes=drivers.lanes_across(reducer, 1, 1),
            bundle_size=bundle_size(),
            most_channels=min(MOST_CHANNELS, reducer.lanes(mixed=False)),
            depth=reducer.depth,
            state_bytes=state_bytes(reducer),
            tile_capacity=drivers.tile_capacity(reducer),
            commutative=reducer.commutative,
            positional=reducer.positional,
            may_be_slow=reducer.may_be_slow,
        )


def whole_routine(reducer: Reducer, target: Target, accumulators: int = ACCUMULATORS) -> Routine:
    """The kernel for a whole contiguous array."""
    return Routine(reduce_whole, target, (reducer, accumulators))


def main_routine(
    source: Source, outcome: Outcome, cell: int, one_run: bool, target: Target, channels: int = 1
) -> Routine:
    """The kernel that runs a plan's tasks."""
    if cell == ALONG:
        return Routine(drivers.along, target, (source, outcome))
    return Routine(drivers.across, target, (source, outcome, cell, one_run, channels))


def settling_routine(source: Source, outcome: Outcome, cell: int, target: Target) -> Routine:
    """The kernel that runs a plan's settling tasks. It reads no input, so all layouts share it."""
    plain = Source(each(lambda access: Access(access.element), source.access))
    return Routine(drivers.settle, target, (plain, outcome, cell != ALONG))
