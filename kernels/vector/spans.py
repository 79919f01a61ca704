"""Keeping some lanes of a vector, by the bits of one word."""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from kernels.elements import ELEMENTS, INT64, UINT8, UINT16, Element
from kernels.vector.context import builder, llvm_type, target, unit
from kernels.vector.convert import convert
from kernels.vector.lanes import bits_mask
from kernels.vector.memory import CACHE_LINE, Pointer
from kernels.vector.values import Tree, Value, constant, each, leaves, select

MOST_SPANNED = 16  # bits, which then fit in a lane of all but the narrowest vectors


def lanes_in(word: Pointer, lanes: int, like: Element) -> Value:
    """The low bits of the uint64 at `word` as a mask, in the way that is cheapest for vectors of `like`."""
    if target().narrowest_masked_bits == 8 or not 1 < lanes <= like.bits:
        return bits_mask(word.load(), lanes)
    return word.view(like.unsigned).load() & constant([1 << lane for lane in range(lanes)], like.unsigned) != 0


def unless_set(word: Value, spans: Sequence[range | None], kept: Tree, otherwise: Tree) -> Tree:
    """`kept` in lane i if `spans[i]` is a range of bits that `word` has none of; else the constants `otherwise`."""
    lanes, like = len(spans), leaves(kept)[0].type
    type_ = ELEMENTS[f"uint{max(like.bits, MOST_SPANNED * (2 if None in spans else 1))}"]
    always = 1 << type_.bits - 1 if None in spans else 0  # a bit that is taken to be set
    wanted = [always if span is None else sum(1 << bit for bit in span) for span in spans]
    used = max(span.stop for span in spans if span)
    if target().narrowest_masked_bits == 8 or not 1 < lanes <= 8:
        return select((convert(word, type_).spread(lanes) | always) & constant(wanted, type_) == 0, kept, otherwise)

    # Without mask registers, a test is two more vector instructions. Loads leave the vector units free.
    masks = np.array([[0 if (bits | always) & each else -1 for each in wanted] for bits in range(1 << used)])
    distinct, places = np.unique(masks.astype(like.signed.dtype), axis=0, return_inverse=True)
    row = convert(_table(places.astype(np.uint16) * lanes, UINT16)[word.view(INT64) & (len(masks) - 1)], INT64)
    mask = (_table(distinct, like.signed) + row).load(lanes)

    def keep(value: Value, other: Value) -> Value:
        is_zero = value.type.bits == like.bits and other.ir.constant == 0
        return (value.view(mask.type) & mask).view(value.type) if is_zero else select(mask < 0, value, other)

    return each(keep, kept, otherwise)


def _table(values: np.ndarray, type_: Element) -> Pointer:
    module, content = unit().module, values.tobytes()
    table = ir.GlobalVariable(module, ir.ArrayType(llvm_type(UINT8), len(content)), module.get_unique_name("table"))
    table.initializer, table.align = ir.Constant(table.value_type, bytearray(content)), CACHE_LINE
    table.global_constant, table.unnamed_addr, table.linkage = True, True, "private"
    return Pointer.at(Value(builder().ptrtoint(table, llvm_type(INT64)), INT64), type_)
