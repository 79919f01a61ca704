"""Where each mode of padding finds its values."""

from kernels.elements import INT64
from kernels.vector import Value, Var, convert, select, when
from kernels.window.program import MODES, Axis, Sweep
from kernels.window.rows import clamp

PADDING = int(INT64.lowest)  # in place of an offset in x


def cell_offset(position: Value, axis: Axis | Sweep, mode: Value) -> Value:
    """Where in x the cell at `position` on `axis` finds its value."""
    length, offset = axis.length, Var(position * axis.x_stride)
    with when((position < 0) | (position >= length)):
        offset.value = PADDING
        with when(mode != MODES.index("constant")):
            repeats_ends = convert(mode == MODES.index("symmetric"), INT64)
            period = select((mode == MODES.index("wrap")) | (length == 1), length, 2 * (length - 1 + repeats_ends))
            phase = position % period
            phase += select(phase < 0, period, 0)
            mirrored = select(phase < length, phase, period - phase - repeats_ends)
            index = select(mode == MODES.index("edge"), clamp(position, 0, length - 1), mirrored)
            offset.value = index * axis.x_stride
    return offset.value
