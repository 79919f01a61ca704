"""Run-time checks of arguments, and the way from a plan to the user's result, as code in a user's function."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kernels.elements import FLOAT64, INT64, MASK, UINT64, Element
from kernels.jit.intrinsics import ArrayValue, Site, dense_strides
from kernels.njit.plans import Plan
from kernels.vector import (
    Pointer,
    Value,
    Var,
    constant,
    convert,
    each,
    leaves,
    loop,
    maximum,
    minimum,
    select,
    stack,
    when,
)
from kernels.vector.flow import call

_LARGEST = 1 << 62  # of a count


def all_of(*conditions: Value) -> Value:
    """Whether each of any number of `conditions` holds."""
    holds = constant(1, MASK)
    for condition in conditions:
        holds &= condition
    return holds


def exactly(site: Site, number: Value, element: Element) -> Value:
    """`number` as `element`. It is refused if that is an integer type which does not hold it."""
    if element.is_float:
        return convert(convert(number, FLOAT64), element)
    if number.type.is_float:
        number = convert(number, FLOAT64)
        site.refuse_if(~((number >= element.lowest) & (number < element.highest + 1)))
        site.refuse_if(convert(convert(number, element), FLOAT64) != number)
    else:
        least, greatest = max(element.lowest, number.type.lowest), min(element.highest, number.type.highest)
        site.refuse_if((number < least) | (number > greatest))
    return convert(number, element)


def on_stack(number: Value) -> Pointer:
    """The address of a copy of `number`."""
    room = stack(number.type, 1)
    room.store(number)
    return room


def whole_number(site: Site, number: Value, least: int = -_LARGEST) -> Value:
    """An integer from `least` up to what a kernel can count, as int64."""
    number = exactly(site, number, INT64)
    site.refuse_if((number < least) | (number >= _LARGEST))
    return number


def degrees_of_freedom(site: Site, ddof: Value, *, used: bool) -> Value:
    """`ddof` as float64, which must be 0 unless it is `used`."""
    ddof = convert(ddof, FLOAT64)
    site.refuse_if(~(abs(ddof) < _LARGEST) if used else ddof != 0)
    return ddof


def _bounds(array: ArrayValue) -> tuple[Value, Value]:
    low, high = array.start.address, array.start.address + array.start.type.size
    for length, stride in zip(array.shape, array.strides, strict=True):
        low, high = low + minimum((length - 1) * stride, 0), high + maximum((length - 1) * stride, 0)
    return low.view(UINT64), high.view(UINT64)


def may_overlap(first: ArrayValue, second: ArrayValue) -> Value:
    """Whether the stretches of memory that two non-empty arrays span meet."""
    (first_low, first_high), (second_low, second_high) = _bounds(first), _bounds(second)
    return (first_low < second_high) & (second_low < first_high)


def same_strides(first: ArrayValue, second: ArrayValue) -> Value:
    """Whether two arrays of one shape are laid out alike."""
    axes = zip(first.shape, first.strides, second.strides, strict=True)
    return all_of(*((length == 1) | (ours == theirs) for length, ours, theirs in axes))


def copy(into: ArrayValue, source: ArrayValue) -> None:
    """`into[...] = source`, for arrays of one shape that do not overlap."""

    def nest(axes: list[int], written: Pointer, read: Pointer) -> None:
        if not axes:
            written.store(convert(read.load(), written.type))
            return
        axis, *inner = axes
        for index in loop(0, into.shape[axis], hints=None if inner else {}):
            nest(inner, written.plus_bytes(index * into.strides[axis]), read.plus_bytes(index * source.strides[axis]))

    nest(list(range(len(into.shape)))[:: -1 if into.layout == "F" else 1], into.start, source.start)


def borrow(site: Site, size: Value, needed: Value) -> Value:
    """The address of `size` bytes for `give_back`, or 0 if they are not `needed`."""
    address = Var(0)
    with when(needed):
        address.value = call("PyMem_RawMalloc", size)
        site.refuse_if(address.value == 0)
    return address.value


def give_back(address: Value) -> None:
    """Free what `borrow` gave."""
    with when(address != 0):
        call("PyMem_RawFree", address)


def result_layout(layout: str, rank: int) -> str:
    """The layout of a result of `rank`, which lies in memory as its input does."""
    return layout if rank > 1 else "C"


def produce(
    site: Site, plan: Plan, x: ArrayValue, results: Any, out: Any, fill: Callable[..., Value], *, may_fail: bool = False
) -> Any:
    """The call's result: a scalar or new array for each Element of `results`; None if it goes into `out`.

    `fill(*where the results go)` gives a status, which is a refusal unless it is 0. If that can happen after some
    results are written, the call `may_fail`.
    """
    layout = result_layout(x.layout, len(plan.shape))

    def planned(element: Element) -> ArrayValue:
        strides = [step * element.size for step in plan.steps]
        dense = strides if layout == "A" else dense_strides(element, plan.shape, layout)
        return ArrayValue(Pointer.at(constant(0), element), plan.shape, dense, layout)

    if out is not None:
        _fill_out(site, x, leaves(each(planned, results)), leaves(out), fill, may_fail)
        return None
    if not plan.shape:
        rooms = each(lambda element: stack(element, 1), results)
        site.refuse_if(fill(*leaves(rooms)) != 0)
        return each(Pointer.load, rooms)
    arrays = each(lambda element: site.new_array(planned(element)), results)
    with when(fill(*(array.start for array in leaves(arrays))) != 0, likely=False):
        each(site.release, arrays)
        site.refuse()
    return arrays


def _fill_out(
    site: Site,
    x: ArrayValue,
    results: list[ArrayValue],
    outs: list[ArrayValue],
    fill: Callable[..., Value],
    may_fail: bool,
) -> None:
    direct = constant(not may_fail, MASK)
    for result, out in zip(results, outs, strict=True):
        site.refuse_if(~all_of(*(ours == theirs for ours, theirs in zip(result.shape, out.shape, strict=True))))
        direct &= same_strides(result, out) & ~may_overlap(x, out) & (result.start.type is out.start.type)
    each_bytes = results[0].size * max(result.start.type.size for result in results)
    room = borrow(site, each_bytes * len(results), ~direct)
    drafts = [
        replace(
            result, start=Pointer.at(select(direct, out.start.address, room + each_bytes * index), result.start.type)
        )
        for index, (result, out) in enumerate(zip(results, outs, strict=True))
    ]
    status = fill(*(draft.start for draft in drafts))
    with when(~direct & (status == 0)):
        for out, draft in zip(outs, drafts, strict=True):
            copy(out, draft)
    give_back(room)
    site.refuse_if(status != 0)
