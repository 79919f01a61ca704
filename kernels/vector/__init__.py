"""A typed layer over LLVM's IR builder, and the only code that knows one instruction set from another."""

from kernels.vector.bits import set_bits
from kernels.vector.context import lanes_of
from kernels.vector.convert import convert
from kernels.vector.flow import Var, either, give, loop, repeat, vectors, when
from kernels.vector.lanes import (
    any_lane,
    concatenate,
    first_lanes,
    first_set,
    fold_each,
    fold_lanes,
    iota,
    mask_bits,
    merge_all,
    merge_neighbours,
    pack,
    reverse,
    shuffle,
    slide,
    split,
    width,
)
from kernels.vector.memory import CACHE_LINE, Access, Line, Pointer, stack
from kernels.vector.ranking import Ranking, flip_negatives
from kernels.vector.values import (
    Operand,
    Value,
    as_value,
    ceil_divide,
    constant,
    each,
    intrinsic,
    is_nan,
    leaves,
    maximum,
    minimum,
    multiply_add,
    select,
    spread,
)

__all__ = [
    "CACHE_LINE", "Access", "Line", "Operand", "Pointer", "Ranking", "Value", "Var", "any_lane", "as_value",
    "ceil_divide", "concatenate", "constant", "convert", "each", "either", "first_lanes", "first_set",
    "flip_negatives", "fold_each",
    "fold_lanes", "give", "intrinsic", "iota", "is_nan", "lanes_of", "leaves", "loop", "mask_bits", "maximum",
    "merge_all", "merge_neighbours", "minimum", "multiply_add", "pack", "repeat", "reverse", "select",
    "set_bits", "shuffle",
    "slide", "split", "spread", "stack", "vectors", "when", "width",
]  # fmt: skip
