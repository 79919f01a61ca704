"""What a family of benchmarks is made of.

A family is one module in `bench/families/`, found by its file name:

    def ours(case, x):
        import dispatch                      # import inside: each contender has a process of its own
        op = case.params["op"]               # everything out here is set-up, and is not timed
        return lambda: dispatch.scan(x, op)  # this is timed; its first result is checked

    def torch_(case, x):
        tensor = peers.to_torch(x)           # raises Unsupported for what PyTorch cannot hold
        return lambda: tensor.cumsum(0)

    FAMILY = Family(
        title="Scans",
        cases=[Case(f"sum float32 {n}", (Array((n,), "float32"),), {"op": "sum"}) for n in (10**4, 10**6)],
        contenders={OURS: ours, "torch": torch_},
        reference=lambda case, x: np.cumsum(peers.widen(x)),
        draw=lambda rng: Case(...),          # optional: a random case for `python -m bench sweep`
    )

A contender may also be a generator that yields several callables, such as one for each thread count. Each is timed
before the generator resumes, and the fastest counts. Code after the last `yield` can clean up.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bench.inputs import Array

OURS = "dispatch"
FLOOR = "stream"

Call = Callable[[], Any]
Contender = Callable[..., Call | Iterator[Call]]


class Unsupported(Exception):
    """Raised by a contender that has no way to do a case's work."""


@dataclass(frozen=True)
class Goal:
    """Met by taking at most `fastest peer / ratio + slack` seconds, or, if `floor`, at most 1.2 streaming times."""

    ratio: float = 2.0
    slack: float = 0.0
    floor: bool = True


@dataclass(frozen=True)
class Case:
    """One row of the table.

    Each of `inputs` is an `Array`, or a function of no arguments that returns an array or anything else that pickles.
    They are made once and passed to every contender, after the case. Neighbouring cases share equal inputs.
    """

    name: str
    inputs: tuple[Array | Callable[[], Any], ...] = ()
    params: Mapping[str, Any] = field(default_factory=dict)
    goal: Goal = Goal()
    in_place: bool = False  # The result is the first input, overwritten.
    tolerance: float = 1e-4  # Our error may be this large, or one rounding to our result's type.
    nbytes: int = 0  # For GB/s, where the contenders open the data themselves.
    min_samples: int = 1  # Asks for more than one timing of a call that outlasts the time box.


@dataclass(frozen=True)
class Family:
    """Cases, the contenders that run them (`OURS` among them), and the right answer.

    `contenders` and `reference` are called as `f(case, *inputs)`. A reference may return None to skip the check.
    Name a contender after the module that it imports, which is then loaded ahead of time.
    """

    title: str
    cases: Sequence[Case]
    contenders: Mapping[str, Contender]
    reference: Callable[..., Any] | None = None
    draw: Callable[[np.random.Generator], Case] | None = None
    asides: tuple[str, ...] = ()  # Contenders that are shown but are not the peer to beat.
    note: str = ""  # Printed above the family's table in the docs.
