"""`combine`, as code in a user's function."""

from dataclasses import replace

from kernels.elementwise import Operands, elementwise, in_place
from kernels.jit.intrinsics import ArrayValue, Site, dense_strides, words
from kernels.jit.routine import Routine
from kernels.njit import planners
from kernels.njit.arrays import all_of, borrow, copy, exactly, give_back, may_overlap, on_stack, same_strides
from kernels.njit.planners import ANY
from kernels.njit.plans import parcel_of, plan_for
from kernels.vector import Access, Pointer, Value, constant, either, select, when
from kernels.vector.context import target
from kernels.vector.flow import call


def emit_combine(op: str, site: Site, dst: ArrayValue, src: ArrayValue | Value) -> None:
    """The call, for a source array of the same type, or a number."""
    element = dst.start.type
    if isinstance(src, Value):
        src = ArrayValue(on_stack(exactly(site, src, element)), [], [], "C")
    trailing = list(zip(src.shape, dst.shape[len(dst.shape) - len(src.shape) :], strict=True))
    site.refuse_if(~all_of(*((theirs == ours) | (theirs == 1) for theirs, ours in trailing)))
    with when(dst.size > 0, likely=True):
        if dst.layout != src.layout or dst.layout == "A" or len(dst.shape) != len(src.shape):
            _planned(op, site, dst, src)
        else:
            for lean in either((src.size == dst.size) & ~may_overlap(dst, src), likely=True):
                if lean:
                    kernel = site.addresses([parcel_of(Routine(in_place, target(), (op, element, element)))])[0]
                    call(kernel, words(dst.start, src.start, dst.size, dst.size).address, 0, 0)
                else:
                    _planned(op, site, dst, src)


def _broadcast(src: ArrayValue, shape: list[Value]) -> ArrayValue:
    strides = [select(length == 1, 0, stride) for length, stride in zip(src.shape, src.strides, strict=True)]
    return ArrayValue(src.start, shape, [constant(0)] * (len(shape) - len(strides)) + strides, "A")


def _planned(op: str, site: Site, dst: ArrayValue, src: ArrayValue) -> None:
    element = dst.start.type
    site.refuse_if(~all_of(*((length == 1) | (step != 0) for length, step in zip(dst.shape, dst.strides, strict=True))))
    itself = (src.start.address == dst.start.address) & same_strides(dst, _broadcast(src, dst.shape))
    spoilt = may_overlap(dst, src) & ~itself  # the source would change before all of it is read
    layout = "F" if dst.layout == "F" else "C"
    strides = select(spoilt, tuple(dense_strides(element, src.shape, layout)), tuple(src.strides))
    read = ArrayValue(src.start, src.shape, list(strides), layout)

    kernels = {}
    for ours, theirs in ((1, 1), (1, 0), (None, None)):
        groups = (Operands(Access(element, ours)), Operands(Access(element, theirs)))
        label = (0, *(ANY if step is None else step * element.size for step in (ours, theirs)))
        kernels[label] = Routine(elementwise, target(), (op, Access(element, ours), groups))
    given = (dst.shape, dst.strides, (), _broadcast(read, dst.shape).strides)
    plan = plan_for(site, planners.combination, given, [element.size], kernels, 0)  # type: ignore[arg-type]

    room = borrow(site, src.size * element.size, spoilt)
    with when(spoilt, likely=False):
        copy(replace(read, start=Pointer.at(room, element)), src)
    plan.run(lambda _: (plan.table, dst.start, dst.start, select(spoilt, room, src.start.address)))
    give_back(room)
