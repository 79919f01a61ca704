"""Transposing a square block that is held in registers."""

from collections.abc import Sequence

from kernels.vector.lanes import shuffle
from kernels.vector.values import Value

_PIECE_BITS = 128  # every target interleaves within such pieces of a register, or moves them whole, in one instruction


def transpose(rows: Sequence[Value]) -> list[Value]:
    """The columns of as many registers as each has lanes, for log2(lanes) shuffles a register."""
    lanes = len(rows)
    piece = min(lanes, _PIECE_BITS // rows[0].type.bits)
    interleaved = [
        [start + half + lane // 2 + lane % 2 * lanes for start in range(0, lanes, piece) for lane in range(piece)]
        for half in (0, piece // 2)
    ]
    dealt = [
        [start + lane for start in range(first, 2 * lanes, 2 * piece) for lane in range(piece)] for first in (0, piece)
    ]

    def within_pieces(group: Sequence[Value]) -> Sequence[Value]:
        for _ in range(piece.bit_length() - 1):
            pairs = zip(group[: piece // 2], group[piece // 2 :], strict=True)
            group = [shuffle(order, *pair) for pair in pairs for order in interleaved]
        return group

    def across_pieces(group: Sequence[Value]) -> Sequence[Value]:
        for _ in range(len(group).bit_length() - 1):
            group = [shuffle(order, *pair) for order in dealt for pair in zip(group[::2], group[1::2], strict=True)]
        return group

    blocks = [within_pieces(rows[start : start + piece]) for start in range(0, lanes, piece)]
    columns = [across_pieces(group) for group in zip(*blocks, strict=True)]
    return [columns[column % piece][column // piece] for column in range(lanes)]
