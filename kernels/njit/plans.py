"""Getting a plan and running it, as code in a user's function.

Planning takes a few microseconds, far longer than a small call's work, so recent plans are kept in a table that all
threads share. A slot's version is odd while it is written, and a reader trusts its copy if the version has not moved.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from kernels.elements import INT64, UINT64
from kernels.jit import backend, store
from kernels.jit.intrinsics import Site, word, words
from kernels.jit.routine import Routine
from kernels.njit import planners
from kernels.njit.planners import Head, Planner, Request
from kernels.vector import Operand, Pointer, Value, Var, atomics, constant, loop, stack, when
from kernels.vector.context import builder
from kernels.vector.flow import call

Kernels = Mapping[tuple[int, int, int], Routine]  # by label; a plan takes the first that matches

_SLOT_BITS, _SLOT_WORDS = 10, 128
_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # as a multiplier, it spreads consecutive lengths evenly over the slots
_HEAD = len(Head._fields)


def parcel_of(routine: Routine) -> backend.Parcel:
    """A routine's code, for `Site.addresses`."""
    return backend.parcel_of_kernel(routine.load()[1], routine.target)


@dataclass(frozen=True, eq=False)
class Plan:
    """A planner's words, as Values."""

    head: Head
    shape: list[Value]
    steps: list[Value]
    table: Pointer
    kernels: Pointer

    def run(self, arguments: Callable[[Value], Sequence[Operand | Pointer]], *, zeroed: bool = False) -> Value:
        """Run all tasks on `arguments(address of the scratch memory)`. The status is 0 unless something failed."""
        head, scratch, status = self.head, Var(0), Var(0)
        with when(head.scratch_bytes > 0):
            allocator = ("PyMem_RawCalloc", 1) if zeroed else ("PyMem_RawMalloc",)
            scratch.value = call(*allocator, head.scratch_bytes)
            status.value |= word(scratch.value == 0)
        with when(status.value == 0):
            given = words(*arguments(scratch.value)).address
            for kernel, tasks in ((head.kernel, head.tasks), (head.last_kernel, head.last_tasks)):
                for task in loop(0, tasks):
                    status.value |= call(self.kernels[kernel], given, task, 0)
        with when(scratch.value != 0):
            call("PyMem_RawFree", scratch.value)
        return status.value


def plan_for(
    site: Site,
    planner: Planner,
    given: tuple[Sequence[Operand], ...],
    traits: Sequence[int],
    kernels: Kernels,
    rank: int,
) -> Plan:
    """What `planner` makes of the first four lists of a `Request`, for a result of `rank`; or a refusal."""
    code = planners.compiled(planner, len(traits))
    request = Request(*given, [number for label in kernels for number in label])  # type: ignore[call-arg]
    flat = [item for items in request for item in (len(items), *items)]
    fixed = repr((code.name, traits, [None if isinstance(item, Value) else item for item in flat]))
    key = [constant(int.from_bytes(hashlib.sha256(fixed.encode()).digest()[:8]))]
    key += [word(item) for item in flat if isinstance(item, Value)]
    capacity = -(-(_HEAD + 2 * rank + 32 + 5 * len(request.shape)) // 8) * 8  # no family's table is longer
    room = stack(INT64, capacity)

    def make() -> None:
        room[0] = capacity
        arguments = (words(*flat).address, words(*traits).address, room.address)
        site.refuse_if(call(site.addresses([code])[0], *arguments) == 0)

    if 1 + len(key) + capacity <= _SLOT_WORDS:
        _remembered(site, key, room, capacity, make)
    else:
        make()
    values = [room[index] for index in range(_HEAD + 2 * rank)]
    addresses = site.addresses([parcel_of(routine) for routine in kernels.values()])
    return Plan(Head(*values[:_HEAD]), values[_HEAD:][:rank], values[_HEAD + rank :], room + len(values), addresses)


def _remembered(site: Site, key: list[Value], room: Pointer, capacity: int, make: Callable[[], None]) -> None:
    """Fill `room` from the slot for `key`, or else by `make`. A slot is its version, its key and then its plan."""
    mixed = constant(0)
    for part in key:
        mixed = (mixed + part) * _GOLDEN_RATIO
    number = (mixed.view(UINT64) >> (64 - _SLOT_BITS)).view(INT64)
    slot = site.shared_words(f"plans_{store.key_for(__name__, '')}", _SLOT_WORDS << _SLOT_BITS) + number * _SLOT_WORDS
    kept, version = slot + (_SLOT_WORDS - capacity), atomics.read(slot)
    differences = version & 1
    for index, part in enumerate(key):
        differences |= slot[1 + index] ^ part
    room.store(kept.load(capacity))
    builder().fence("acquire")
    with when((differences != 0) | (atomics.read(slot) != version), likely=False):
        make()
        even = version & -2
        with when(atomics.replace(slot, even, even + 1)):
            builder().fence("release")
            for index, part in enumerate(key):
                slot[1 + index] = part
            kept.store(room.load(capacity))
            atomics.update("add", slot, 1)
