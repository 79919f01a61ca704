"""Running totals that do not drift, however many terms they take."""

from kernels.elements import FLOAT64
from kernels.vector import Value, constant, convert, select

# One float64, for terms that have float32's precision; or two, of which the second gathers the first's rounding errors.
Wide = tuple[Value, ...]


def wide_zero(*, compensated: bool) -> Wide:
    """The total of no terms."""
    return (constant(0, FLOAT64),) * (2 if compensated else 1)


def widened(term: Value, *, compensated: bool) -> Wide:
    """One term, of any type, as a total."""
    term = convert(term, FLOAT64)
    return (term, constant(0, FLOAT64, term.lanes)) if compensated else (term,)


def wide_add(left: Wide, right: Wide) -> Wide:
    """The sum of two totals."""
    total = left[0] + right[0]
    if len(left) == 1:
        return (total,)
    right_part = total - left[0]
    error = (left[0] - (total - right_part)) + (right[0] - right_part)
    return total, left[1] + (right[1] + error)


def wide_value(total: Wide) -> Value:
    """A total as one float64. Once it has been infinite its errors are NaN, and are left out."""
    return total[0] if len(total) == 1 else select(total[1] == total[1], total[0] + total[1], total[0])
