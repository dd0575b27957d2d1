"""What a group of the benchmark declares: contenders to measure, and targets that compare them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto

# Measures for that many milliseconds, and returns the figure.
Take = Callable[[int], float]

SLICE_MS = 100
ONE_SLICE_A_ROUND = 60_000


class Kind(Enum):
    BRAID = auto()
    RIVAL = auto()  # It does not depend on the build.
    DETAIL = auto()  # It explains the row above, and is taken once, at the end of a round.


@dataclass
class Measure:
    label: str
    unit: str
    take: Take
    kind: Kind

    def more_is_better(self) -> bool:
        return self.unit.endswith("/s")


@dataclass
class Target:
    """A bound on a measure, or on its ratio to the hardest of some others. Each is an index."""

    label: str
    subject: int
    baselines: tuple[int, ...]
    bound: float
    is_least: bool


@dataclass
class Group:
    title: str
    slice_ms: int = SLICE_MS  # Longer for figures that a short slice cannot give.
    measures: list[Measure] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    skips: list[str] = field(default_factory=list)  # Rows that were left out, each with why.

    def add(self, label: str, unit: str, take: Take, kind: Kind = Kind.BRAID) -> int:
        self.measures.append(Measure(label, unit, take, kind))
        return len(self.measures) - 1

    def rival(self, label: str, unit: str, take: Take) -> int:
        return self.add(label, unit, take, Kind.RIVAL)

    def detail(self, label: str, unit: str, take: Take) -> int:
        return self.add(f"  {label}", unit, take, Kind.DETAIL)

    def at_least(self, bound: float, label: str, subject: int, *baselines: int) -> None:
        self.targets.append(Target(label, subject, baselines, bound, is_least=True))

    def at_most(self, bound: float, label: str, subject: int, *baselines: int) -> None:
        self.targets.append(Target(label, subject, baselines, bound, is_least=False))
