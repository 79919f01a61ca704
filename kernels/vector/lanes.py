"""Moving values between lanes, and folding across them. Most functions take a Value or tuples of them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llvmlite import ir

from kernels.elements import ELEMENTS, INT32, INT64, MASK, UINT64, Element
from kernels.vector.context import builder, call_symbol, llvm_type, overload_suffix, target
from kernels.vector.convert import convert
from kernels.vector.values import Operand, Tree, Value, as_value, constant, each, intrinsic, leaves, unify

Merge = Callable[[Any, Any], Any]


def width(tree: Any) -> int:
    """The number of lanes."""
    return max(leaf.lanes for leaf in leaves(tree))


def iota(lanes: int, type_: Element = INT64) -> Value:
    """0, 1, 2, ... across the lanes."""
    return constant(list(range(lanes)), type_)


def first_lanes(count: Operand, lanes: int, like: Element = INT32) -> Value:
    """A mask of the first `count` lanes, for 0 <= count <= lanes. It is cheapest on vectors as wide as `like`."""
    index = ELEMENTS[f"int{max(like.bits, 8 if lanes < 128 else 16)}"]
    return iota(lanes, index) < convert(as_value(count), index)


def shuffle(order: Iterable[int], first: Tree, second: Tree | None = None) -> Tree:
    """The lanes of `first` followed by `second`, picked in `order`."""
    picks = list(order)
    indices = constant(picks, INT32).ir

    def pick(left: Value, right: Value) -> Value:
        left, right = unify(left, right)
        if len(picks) == 1:
            return (left, right)[picks[0] // left.lanes][picks[0] % left.lanes]
        if left.lanes == 1:
            return pack([(left, right)[index] for index in picks])
        return Value(builder().shuffle_vector(left.ir, right.ir, indices), left.type, len(picks))

    return each(pick, first, first if second is None else second)


def pack(scalars: Sequence[Value]) -> Value:
    """A vector of the scalars."""
    if len(scalars) == 1:
        return scalars[0]
    vector = ir.Constant(llvm_type(scalars[0].type, len(scalars)), ir.Undefined)
    for lane, scalar in enumerate(scalars):
        vector = builder().insert_element(vector, scalar.ir, ir.IntType(32)(lane))
    return Value(vector, scalars[0].type, len(scalars))


def split(tree: Tree, parts: int) -> list[Tree]:
    """`parts` equal stretches of lanes."""
    size = width(tree) // parts
    return [tree] if parts == 1 else [shuffle(range(part * size, (part + 1) * size), tree) for part in range(parts)]


def concatenate(parts: Sequence[Tree]) -> Tree:
    """Equally wide vectors end to end, with repeats of the first after them to make a power of two."""
    filled = [*parts] + [parts[0]] * ((1 << (len(parts) - 1).bit_length()) - len(parts))
    return merge_all(filled, lambda left, right: shuffle(range(2 * width(left)), left, right))


def reverse(tree: Tree) -> Tree:
    """The lanes in the opposite order."""
    return shuffle(reversed(range(width(tree))), tree)


def slide(before: Tree, tree: Tree, distance: int) -> Tree:
    """`tree` moved up by `distance` lanes, with the last lanes of `before` coming in at the bottom."""
    lanes = width(tree)
    return shuffle(range(lanes - distance, 2 * lanes - distance), before, tree)


def merge_all(items: Sequence[Tree], merge: Merge) -> Tree:
    """Merge neighbours, then their results, and so on: a balanced tree that keeps order."""
    if len(items) == 1:
        return items[0]
    middle = len(items) // 2
    return merge(merge_all(items[:middle], merge), merge_all(items[middle:], merge))


def merge_neighbours(first: Tree, second: Tree, merge: Merge) -> Tree:
    """Lay two vectors end to end and merge each pair of adjacent lanes, which keeps their order."""
    lanes = width(first)
    return merge(shuffle(range(0, 2 * lanes, 2), first, second), shuffle(range(1, 2 * lanes, 2), first, second))


def fold_lanes(tree: Tree, merge: Merge, *, ordered: bool = False) -> Tree:
    """Merge all lanes into a scalar."""
    while width(tree) > 1:
        low, high = split(tree, 2)
        tree = merge_neighbours(low, high, merge) if ordered else merge(low, high)
    return tree


def fold_each(
    rows: Sequence[Tree], merge: Merge, *, ordered: bool = True, share: int | None = None, keep: int = 1
) -> Tree:
    """A vector whose lane i is the fold of `rows[i]`, for about three instructions a row.

    The fold can be done in stages: one that will `keep` several lanes a row, then one told that each has that `share`.
    """

    def halve(first: Tree, second: Tree, share: int) -> Tree:
        """If order is free, wide and cheap shuffles will do."""
        gap = 1 if ordered else share // 2
        picks = [lane for lane in range(2 * width(first)) if not lane & gap]
        return merge(shuffle(picks, first, second), shuffle([lane + gap for lane in picks], first, second))

    level, share = list(rows), share or width(rows[0])
    while share > keep:
        level = level if len(level) > 1 else split(level[0], 2)
        level = [halve(first, second, share) for first, second in zip(level[::2], level[1::2], strict=True)]
        share //= 2
    return concatenate(level)


def mask_bits(mask: Value) -> Value:
    """A mask of up to 64 lanes as a uint64, with lane 0 in the lowest bit."""
    return Value(builder().zext(builder().bitcast(mask.ir, ir.IntType(mask.lanes)), ir.IntType(64)), UINT64)


def bits_mask(bits: Value, lanes: int) -> Value:
    """Undo `mask_bits`."""
    return Value(builder().bitcast(builder().trunc(bits.ir, ir.IntType(lanes)), llvm_type(MASK, lanes)), MASK, lanes)


def any_lane(mask: Value) -> Value:
    """Whether any lane of `mask` holds."""
    if mask.lanes == 1:
        return mask
    return Value(call_symbol(f"llvm.vector.reduce.or.{overload_suffix(mask.ir.type)}", ir.IntType(1), [mask.ir]), MASK)


def register_parts(value: Value) -> list[Value]:
    """`value` cut into vectors of one register or less."""
    return split(value, max(1, value.lanes * value.type.bits // target().vector_bits))


def first_set(mask: Value) -> Value:
    """The number of the first lane that holds, as int64, for a mask of up to 64 lanes that has one."""
    return intrinsic("cttz", mask_bits(mask), flag=False).view(INT64)
