"""Rows as text: the same cells serve the terminal and the docs."""

from collections import Counter
from collections.abc import Sequence

from bench.model import FLOOR, OURS
from bench.results import Row, Timing, geometric_mean

HEADINGS = ("case", "time", "GB/s", "error", "stream", "fastest peer", "ratio", "goal", "peers: time (error)")
_WIDTHS = (9, 6, 6, 9, 12, 7, 7)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    unit, scale = next(
        (u, s) for u, s in (("ns", 1e9), ("us", 1e6), ("ms", 1e3), ("s", 1)) if seconds * s < 999.5 or s == 1
    )
    return f"{seconds * scale:.3g} {unit}"


def _error(error: float | None) -> str:
    return "-" if error is None else f"{error:.0e}" if error else "0"


def _peer(name: str, timing: Timing) -> str:
    if timing.seconds is None:
        return f"{name} {'n/a' if timing.status == 'unsupported' else timing.status}"
    error = f" ({_error(timing.error)})" if timing.error else ""
    return f"{name}{'*' if timing.aside else ''} {duration(timing.seconds)}{error}"


def cells(row: Row) -> tuple[str, ...]:
    ours = row.timings[OURS]
    peers = [(name, timing) for name, timing in row.timings.items() if name not in (OURS, FLOOR)]
    peers.sort(key=lambda peer: peer[1].seconds or float("inf"))
    return (
        row.name,
        duration(ours.seconds),
        f"{row.nbytes / ours.seconds / 1e9:.1f}" if ours.seconds and row.nbytes else "-",
        _error(ours.error),
        duration(row.seconds(FLOOR)),
        row.fastest_peer or "-",
        f"{row.ratio:.2f}x" if row.ratio else "-",
        row.verdict,
        ", ".join(_peer(*peer) for peer in peers),
    )


def line(texts: Sequence[str], name_width: int) -> str:
    name, *figures, peers = texts
    return f"{name:{name_width}} {' '.join(map(str.rjust, figures, _WIDTHS))}  {peers}"


def markdown(headings: Sequence[str], body: Sequence[Sequence[str]]) -> str:
    rows = [headings, ["---"] * len(headings), *body]
    return "\n".join("| " + " | ".join(cell.replace("*", r"\*") for cell in row) + " |" for row in rows)


def summary(rows: Sequence[Row]) -> str:
    verdicts = ", ".join(f"{count} {verdict}" for verdict, count in Counter(r.verdict for r in rows).most_common())
    return f"geometric mean {geometric_mean(rows):.2f}x the fastest peer; {verdicts}"


def problems(rows: Sequence[Row]) -> list[str]:
    """Why contenders were missing or failed, each reason once."""
    timings = [item for row in rows for item in row.timings.items()]
    return sorted({f"{name} {t.status}: {t.detail}" for name, t in timings if t.status in ("missing", "failed")})
