"""Bitonic sorting networks across the lanes of a vector."""

from functools import partial

from kernels.elements import MASK
from kernels.order.orderings import Ordering
from kernels.vector import Value, constant, each, intrinsic, maximum, minimum, select, shuffle

Tagged = tuple[Value, Value]  # elements, and distinct integers that rise in their original order and settle ties


def merging_steps(lanes: int) -> list[int]:
    """The steps that sort lanes which rise and then fall. In each, lane i meets lane `i ^ step`."""
    return [1 << bit for bit in reversed(range(lanes.bit_length() - 1))]


def sorting_steps(lanes: int) -> list[int]:
    """The steps that sort any lanes."""
    return [step for half in reversed(merging_steps(lanes)) for step in (2 * half - 1, *merging_steps(half))]


def exchange_keys(keys: Value, step: int, descending: bool) -> Value:
    """One step over numbers whose ties cannot be told apart."""
    lanes = range(keys.lanes)
    partners = shuffle([lane ^ step for lane in lanes], keys)
    picks = [lane + keys.lanes * ((lane > lane ^ step) != descending) for lane in lanes]
    ends = minimum(keys, partners), maximum(keys, partners)
    if keys.type.is_float:  # LLVM would blend the comparisons' masks instead, at three times the cost
        ends = each(partial(intrinsic, "arithmetic.fence"), ends)
    return shuffle(picks, *ends)


def exchange_tagged(items: Tagged, step: int, ordering: Ordering, absent_from: Value | None = None) -> Tagged:
    """One stable step. Lanes with tags of `absent_from` or more must be the last ones, and stay where they are."""
    lanes = range(items[0].lanes)
    partners = shuffle([lane ^ step for lane in lanes], items)
    was_first = items[1] < partners[1]
    # Both lanes of a pair ask the same question, so they agree whatever the ordering answers.
    first, second = select(was_first, (items, partners), (partners, items))
    overtakes = ordering.before(second[0], first[0])
    if absent_from is not None:
        overtakes &= second[1] < absent_from
    is_upper = constant([int(lane > lane ^ step) for lane in lanes], MASK)
    return select(was_first ^ overtakes ^ is_upper, items, partners)
