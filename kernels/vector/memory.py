"""Loads and stores. None assumes alignment, and a partial one never touches what lies past its count."""

from __future__ import annotations

from dataclasses import dataclass

from llvmlite import ir

from kernels.elements import BOOL, ELEMENTS, INT64, UINT64, Element
from kernels.vector.context import POINTER, builder, call_symbol, llvm_type, overload_suffix, target
from kernels.vector.convert import convert
from kernels.vector.flow import Var, either, loop, reserve, when
from kernels.vector.lanes import concatenate, first_lanes, pack, reverse, shuffle
from kernels.vector.values import Operand, Value, as_value, constant, intrinsic, minimum, select, unify

CACHE_LINE = 64
PREFETCH_BYTES = 2048  # gains 10% from the third-level cache and from memory; 512 loses 40% from the second
_MOST_GATHERED = 16  # lanes loaded one by one without a loop; more take too long to compile
_WIDEST_MASKED_STEP = 4  # past this, storing lanes one by one is no slower
WIDEST_SHUFFLED_STEP = 8  # past this, picking lanes from whole vectors loses to loading them one by one


@dataclass(frozen=True, eq=False)
class Pointer:
    """The address of consecutive elements in native byte order. `+` and `[]` count in elements."""

    ir: ir.Value
    type: Element

    @staticmethod
    def at(address: Value, type_: Element) -> Pointer:
        """A pointer from an int64."""
        return Pointer(builder().inttoptr(address.ir, POINTER), type_)

    @property
    def address(self) -> Value:
        """The pointer as an int64."""
        return Value(builder().ptrtoint(self.ir, llvm_type(INT64)), INT64)

    def view(self, type_: Element) -> Pointer:
        """The same address, holding `type_`."""
        return Pointer(self.ir, type_)

    def plus_bytes(self, distance: Operand) -> Pointer:
        """The address `distance` bytes on."""
        moved = builder().gep(self.ir, [as_value(distance).ir], source_etype=ir.IntType(8))
        return Pointer(moved, self.type)

    def __add__(self, index: Operand) -> Pointer:
        return self.plus_bytes(index * self.type.size)

    def __getitem__(self, index: Operand) -> Value:
        return (self + index).load()

    def __setitem__(self, index: Operand, value: Operand) -> None:
        (self + index).store(as_value(value, self.type))

    def load(self, lanes: int = 1, count: Value | None = None) -> Value:
        """`lanes` elements; or only the first `count` of them (0 to `lanes`), with zero bits in the rest."""
        type_ = llvm_type(self.type, lanes)
        if count is None:
            return Value(builder().load(self.ir, typ=type_, align=1), self.type, lanes)
        if self._masks(lanes):
            return self._load_where(first_lanes(count, lanes, self.type))
        return _load_few(self, lanes, count)

    def store(self, value: Value, count: Value | None = None) -> None:
        """Store all lanes of `value`, or only the first `count`."""
        unify(value, constant(0, self.type))  # checks the type
        if count is None:
            builder().store(value.ir, self.ir, align=1)
        elif self._masks(value.lanes):
            self._store_where(first_lanes(count, value.lanes, self.type), value)
        else:
            staged = stack(self.type, value.lanes)
            staged.store(value)
            _copy_few(self, staged, count, value.lanes)

    def prefetch(self) -> None:
        """Ask for this address's cache line. Any address will do: it never faults."""
        read, keep, data = (ir.IntType(32)(number) for number in (0, 3, 1))
        call_symbol("llvm.prefetch.p0", ir.VoidType(), [self.ir, read, keep, data])

    def _masks(self, lanes: int) -> bool:
        return lanes > 1 and self.type.bits >= target().narrowest_masked_bits

    def _load_where(self, mask: Value) -> Value:
        type_ = llvm_type(self.type, mask.lanes)
        name, arguments = f"llvm.masked.load.{overload_suffix(type_)}.p0", [self.ir, mask.ir, ir.Constant(type_, None)]
        return Value(call_symbol(name, type_, arguments), self.type, mask.lanes)

    def _store_where(self, mask: Value, value: Value) -> None:
        name = f"llvm.masked.store.{overload_suffix(value.ir.type)}.p0"
        call_symbol(name, ir.VoidType(), [value.ir, self.ir, mask.ir])


def stack(type_: Element, count: int) -> Pointer:
    """Uninitialised room for `count` elements. Keep a kernel's total under 64 KB: threads may have small stacks."""
    return Pointer(
        reserve(ir.ArrayType(llvm_type(type_), count), min(CACHE_LINE, type_.size << count.bit_length())), type_
    )


def _load_few(source: Pointer, lanes: int, count: Value) -> Value:
    """A partial vector from one load for each bit of the count, joined in registers: through memory, it would stall."""
    size = source.type.size
    loaded = Var(constant(0, source.type, lanes))
    for whole in either(count == lanes, likely=False):
        if whole:
            loaded.value = source.load(lanes)
            continue
        rest = constant(0, UINT64)
        for bit in range((lanes - 1).bit_length()):
            first, span = source + (count & -(2 << bit)), size << bit
            if span < 8:
                grown = Var(rest)
                with when(count & (1 << bit) != 0):
                    grown.value = convert(first.view(ELEMENTS[f"uint{8 * span}"]).load(), UINT64) | rest << 8 * span
            else:
                grown = Var(concatenate([rest, constant(0, UINT64, rest.lanes)]))
                with when(count & (1 << bit) != 0):
                    grown.value = concatenate([first.view(UINT64).load(rest.lanes), rest])
            rest = grown.value
        loaded.value = shuffle(range(lanes), rest.view(source.type))
    return loaded.value


def _copy_few(destination: Pointer, source: Pointer, count: Value, most: int) -> None:
    """Copy `count` <= `most` elements with one move for each bit of the count."""
    for bit in range(most.bit_length()):
        with when(count & (1 << bit) != 0):
            start = count & -(2 << bit)
            (destination + start).store((source + start).load(1 << bit))


@dataclass(frozen=True)
class Access:
    """What is known of an input when its kernel is compiled."""

    element: Element
    step: int | None = 1  # between neighbouring lanes, in elements; None if it is known only at run time
    swapped: bool = False

    @staticmethod
    def of(element: Element, stride: int, *, swapped: bool = False) -> Access:
        """The fastest access for lanes that lie `stride` bytes apart."""
        step, misfit = divmod(stride, element.size)
        return Access(element, step if not misfit and -1 <= step <= WIDEST_SHUFFLED_STEP else None, swapped)


@dataclass(frozen=True, eq=False)
class Line:
    """A user's elements along one axis, in any layout. `stride`, in bytes, is read only if `access.step` is None."""

    start: Pointer
    access: Access
    stride: Operand = 0

    def plus_bytes(self, distance: Operand) -> Line:
        """A parallel line, `distance` bytes away."""
        return Line(self.start.plus_bytes(distance), self.access, self.stride)

    def __add__(self, index: Operand) -> Line:
        step = self.access.step
        return self.plus_bytes(index * (self.stride if step is None else step * self.access.element.size))

    def load(self, lanes: int = 1, count: Value | None = None) -> Value:
        """Like `Pointer.load`, in native byte order and with bools as 0 or 1."""
        element = self.access.element
        value = self._load_stored(lanes, count)
        if self.access.swapped and element.size > 1:
            value = intrinsic("bswap", value.view(element.unsigned)).view(element)
        return minimum(value, 1) if element is BOOL else value

    def masks(self, lanes: int) -> bool:
        """Whether a partial load costs about what a whole one does."""
        return self.access.step in (1, -1) and self.start.view(self.access.element)._masks(lanes)

    def prefetch(self, lanes: int, distance: Operand = PREFETCH_BYTES) -> None:
        """Ask for what a load of `lanes` would read, `distance` bytes further on."""
        step = self.access.step or 0
        for offset in range(0, lanes * abs(step) * self.access.element.size, CACHE_LINE):
            self.start.plus_bytes((distance + offset) * (1 if step > 0 else -1)).prefetch()

    def store(self, value: Value, count: Value | None = None) -> None:
        """Like `Pointer.store`. What lies between the elements is not written."""
        element, step = self.access.element, self.access.step
        if self.access.swapped and element.size > 1:
            value = intrinsic("bswap", value.view(element.unsigned)).view(element)
        if step == 1 or value.lanes == 1:
            self.start.store(value, count)
        elif step == -1 and count is None:
            (self.start + (1 - value.lanes)).store(reverse(value))
        elif step == -1 and count is not None and self.start._masks(value.lanes):
            last = ~first_lanes(value.lanes - count, value.lanes, element)
            (self.start + (1 - value.lanes))._store_where(last, reverse(value))
        elif step is not None and 1 < step <= _WIDEST_MASKED_STEP and self.start._masks(value.lanes):
            _store_spaced(self.start, value, step, count)
        else:
            staged = stack(element, value.lanes)
            staged.store(value)
            for lane in range(value.lanes) if count is None else loop(0, count):
                (self + lane).start.store(staged[lane])

    def _load_stored(self, lanes: int, count: Value | None) -> Value:
        step, start = self.access.step, self.start.view(self.access.element)
        if step == 1 or lanes == 1:
            return start.load(lanes, count)
        if count is not None and step == -1 and start._masks(lanes):
            return reverse((start + (1 - lanes))._load_where(~first_lanes(lanes - count, lanes, start.type)))
        if count is not None and step is not None and step > 1 and start._masks(lanes):
            return _load_few_spaced(start, lanes, step, count)
        if count is not None and lanes <= _MOST_GATHERED:
            return self._gather_few(lanes, count)
        if count is not None:
            staged = stack(start.type, lanes)
            staged.store(constant(0, start.type, lanes))
            for lane in loop(0, count):
                staged[lane] = (self + lane)._load_stored(1, None)
            return staged.load(lanes)
        if step is None and lanes > _MOST_GATHERED:
            staged = stack(start.type, lanes)
            for lane in loop(0, lanes, _MOST_GATHERED):
                (staged + lane).store((self + lane)._load_stored(_MOST_GATHERED, None))
            return staged.load(lanes)
        if step is None:
            return pack([(self + lane)._load_stored(1, None) for lane in range(lanes)])
        if step == 0:
            return start.load().spread(lanes)
        if step == -1:
            return reverse((start + (1 - lanes)).load(lanes))
        return _load_spaced(start, lanes, step)

    def _gather_few(self, lanes: int, count: Value) -> Value:
        """Spare lanes read the last element again: a loop would have to pass through memory, and stall."""
        element = self.access.element
        gathered = Var(constant(0, element, lanes))
        with when(count > 0, likely=True):
            loaded = pack([(self + minimum(count - 1, lane))._load_stored(1, None) for lane in range(lanes)])
            gathered.value = select(first_lanes(count, lanes, element), loaded, gathered.value)
        return gathered.value


def _spaced_masks(start: Pointer, lanes: int, step: int, count: Value | None) -> list[Value]:
    """For each of `step` consecutive vectors, the lanes that hold one of the first `count` elements."""
    masks = []
    for first in range(0, step * lanes, lanes):
        numbers = [lanes if position % step else position // step for position in range(first, first + lanes)]
        index = ELEMENTS[f"int{max(start.type.bits, 8 if lanes < 128 else 16)}"]
        masks.append(constant(numbers, index) < convert(as_value(lanes if count is None else count), index))
    return masks


def _load_few_spaced(start: Pointer, lanes: int, step: int, count: Value) -> Value:
    masks = _spaced_masks(start, lanes, step, count)
    loaded = [(start + vector * lanes)._load_where(mask) for vector, mask in enumerate(masks)]
    return shuffle(range(0, step * lanes, step), concatenate(loaded))


def _store_spaced(start: Pointer, value: Value, step: int, count: Value | None) -> None:
    lanes = value.lanes
    for vector, mask in enumerate(_spaced_masks(start, lanes, step, count)):
        spaced = shuffle((position // step for position in range(vector * lanes, (vector + 1) * lanes)), value)
        (start + vector * lanes)._store_where(mask, spaced)


def _load_spaced(start: Pointer, lanes: int, step: int) -> Value:
    """Every `step`th element, picked from whole vectors. The last is drawn back to end on the last element."""
    last = (lanes - 1) * step
    firsts = [min(vector * lanes, last + 1 - lanes) for vector in range(step)]
    loaded = [(start + first).load(lanes) for first in firsts]
    holders = [(position, position // lanes) for position in range(0, last + 1, step)]
    return shuffle([vector * lanes + position - firsts[vector] for position, vector in holders], concatenate(loaded))
