"""Measured rows, the verdict on each, and their JSON files."""

import json
import math
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.model import FLOOR, OURS, Goal

FOLDER = Path(__file__).parent / "results"
NEAR_FLOOR = 1.2
BEHIND = 1.1


@dataclass(frozen=True)
class Timing:
    status: str  # As in `worker.Outcome`, or "wrong" when our own error is too large.
    seconds: float | None = None
    error: float | None = None
    detail: str = ""
    aside: bool = False


@dataclass(frozen=True)
class Row:
    name: str
    nbytes: int
    goal: Goal
    timings: dict[str, Timing]

    def seconds(self, contender: str | None) -> float | None:
        return self.timings[contender].seconds if contender in self.timings else None

    @property
    def fastest_peer(self) -> str | None:
        rivals = [name for name, t in self.timings.items() if t.seconds and not t.aside and name not in (OURS, FLOOR)]
        return min(rivals, key=self.seconds, default=None)

    @property
    def ratio(self) -> float | None:
        """How many times as fast as the fastest peer we are."""
        ours, peer = self.seconds(OURS), self.seconds(self.fastest_peer)
        return peer / ours if ours and peer else None

    @property
    def verdict(self) -> str:
        """One of "met", "short" (of the goal), "behind" (a peer as well), "no peer", or why we have no right result."""
        if (status := self.timings[OURS].status) != "ok":
            return status
        ours, floor, peer = self.seconds(OURS), self.seconds(FLOOR), self.seconds(self.fastest_peer)
        if peer and ours <= peer / self.goal.ratio + self.goal.slack:
            return "met"
        if peer and ours > BEHIND * peer:
            return "behind"
        if floor and ours <= NEAR_FLOOR * floor:
            return "met"
        return "short" if peer else "no peer"


@dataclass(frozen=True)
class Table:
    """The rows of one family or one sweep, and where they were measured."""

    title: str
    note: str
    command: str
    machine: dict[str, str]
    rows: list[Row]

    @property
    def has_rivals(self) -> bool:
        """Whether its ratios are against others, and not against our own call on another input."""
        return any(row.ratio and not row.fastest_peer.startswith(OURS) for row in self.rows)


@dataclass(frozen=True)
class Survey:
    """A table of our own costs, with no peers."""

    title: str
    note: str
    headings: list[str]
    rows: list[list[str]]
    command: str = ""


def geometric_mean(rows: Iterable[Row]) -> float:
    ratios = [row.ratio for row in rows if row.ratio]
    return statistics.geometric_mean(ratios) if ratios else math.nan


def worst_first(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: 0 if row.verdict in ("failed", "wrong") else row.ratio or math.inf)


def save(table: Table | Survey, path: Path) -> None:
    """Write one row a line, so that a new run gives a readable diff."""
    fields = asdict(table)
    rows = ",\n".join(json.dumps(row) for row in fields.pop("rows"))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'{{"about": {json.dumps(fields)},\n"rows": [\n{rows}\n]}}\n', encoding="utf-8")


def load(path: Path) -> Table | Survey:
    saved = json.loads(path.read_text(encoding="utf-8"))
    if "headings" in saved["about"]:
        return Survey(**saved["about"], rows=saved["rows"])
    rows = [
        Row(row["name"], row["nbytes"], Goal(**row["goal"]), {k: Timing(**t) for k, t in row["timings"].items()})
        for row in saved["rows"]
    ]
    return Table(**saved["about"], rows=rows)
