"""Measurements that take turns, and the targets that compare them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median


@dataclass
class Measure:
    label: str
    unit: str
    take: Callable[[], float]
    samples: list[float] = field(default_factory=list)

    def row(self) -> str:
        spread = f"{min(self.samples):.2f} to {max(self.samples):.2f}"
        return f"  {self.label:<72}{median(self.samples):9.2f} {self.unit:<5} ({spread})"


@dataclass
class Target:
    """A bound on a measure, or on its ratio to the best of some others in the same round."""

    label: str
    subject: Measure
    baselines: list[Measure]
    at_least: float | None = None
    at_most: float | None = None

    def figure(self) -> float:
        return median(
            sample / max((baseline.samples[index] for baseline in self.baselines), default=1)
            for index, sample in enumerate(self.subject.samples)
        )

    def is_met(self) -> bool:
        if self.at_least is not None:
            return self.figure() >= self.at_least
        return self.at_most is not None and self.figure() <= self.at_most

    def row(self) -> str:
        bound = f"<= {self.at_most}" if self.at_least is None else f">= {self.at_least}"
        unit = "times" if self.baselines else self.subject.unit
        verdict = "met" if self.is_met() else "MISSED"
        return f"  {self.label:<72}{self.figure():9.2f} {unit:<5} target {bound}: {verdict}"


@dataclass
class Group:
    title: str
    measures: list[Measure] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)

    def add(self, label: str, unit: str, take: Callable[[], float]) -> Measure:
        self.measures.append(Measure(label, unit, take))
        return self.measures[-1]

    def at_least(self, bound: float, label: str, subject: Measure, *baselines: Measure) -> None:
        self.targets.append(Target(label, subject, list(baselines), at_least=bound))

    def at_most(self, bound: float, label: str, subject: Measure, *baselines: Measure) -> None:
        self.targets.append(Target(label, subject, list(baselines), at_most=bound))

    def run_round(self) -> None:
        for measure in self.measures:
            measure.samples.append(measure.take())

    def table(self) -> str:
        rows = [each.row() for each in self.measures] + [each.row() for each in self.targets]
        return "\n".join([self.title, *rows, ""])
