"""Judges a group's results, and prints them."""

import math
from dataclasses import dataclass
from statistics import median

from .estimates import Estimate, Verdict, estimate
from .host import stolen_share
from .rounds import Results
from .rows import Group, Kind, Target

# How much worse than the other build this one may be.
TOLERANCE = 0.05


@dataclass
class Judgement:
    label: str
    figure: Estimate
    unit: str
    bound: float
    is_least: bool
    note: str = ""

    def verdict(self) -> Verdict:
        return (self.figure.at_least if self.is_least else self.figure.at_most)(self.bound)

    def row(self) -> str:
        bound = f"{'>=' if self.is_least else '<='} {self.bound:g}"
        return (f"{row(self.label, self.figure, self.unit)}  target {bound}: "
                f"{self.verdict().value}{self.note}")


class Comparison(Judgement):
    """Of this build against the other.

    On a noisy host the interval is about as wide as the tolerance. So a figure that is beyond the
    tolerance has missed as soon as its interval shows that it is worse at all.
    """

    def verdict(self) -> Verdict:
        figure = self.figure
        is_worse = figure.high < 1 if self.is_least else figure.low > 1
        is_beyond = figure.value < self.bound if self.is_least else figure.value > self.bound
        return Verdict.MISSED if is_worse and is_beyond else super().verdict()


def row(label: str, figure: Estimate, unit: str) -> str:
    return f"  {label:<72}{figure.value:9.2f} {unit:<5} ({figure.low:.2f} to {figure.high:.2f})"


def judge_ratio(results: Results, target: Target, subject: tuple[int, int],
                baseline: tuple[int, int], kind: type[Judgement] = Judgement) -> Judgement:
    ratios = results.ratios(subject, baseline)
    pairs = f"; {sum(map(len, ratios))} of {sum(map(len, results.figures(subject)))} pairs"
    return kind(target.label, estimate(ratios), "times", target.bound, target.is_least, pairs)


def judge_target(group: Group, results: Results, target: Target) -> Judgement:
    if not target.baselines:
        return Judgement(target.label, estimate(results.figures((0, target.subject))),
                         group.measures[target.subject].unit, target.bound, target.is_least)
    each = [judge_ratio(results, target, (0, target.subject), (0, baseline))
            for baseline in target.baselines]
    sign = -1 if target.is_least else 1
    return max(each, key=lambda one: (list(Verdict).index(one.verdict()), sign * one.figure.value))


def judge(group: Group, results: Results, builds: int) -> list[Judgement]:
    """For one build, the group's targets. For two, each of Braid's figures against the other's."""
    if builds == 1:
        return [judge_target(group, results, target) for target in group.targets]
    judgements = []
    for index, measure in enumerate(group.measures):
        if measure.kind is Kind.BRAID:
            more = measure.more_is_better()
            target = Target(measure.label, index, (), 1 + (-TOLERANCE if more else TOLERANCE), more)
            judgements.append(judge_ratio(results, target, (0, index), (1, index), Comparison))
    return judgements


def describe_placings(group: Group, results: Results, target: Target) -> list[str]:
    """A target's figure with the cores close and far apart, if each had enough rounds."""
    lines = []
    for label, far in (("close together", False), ("far apart", True)):
        part = judge_target(group, results.with_cores((0, target.subject), far), target)
        if math.isinf(part.figure.high):
            return []
        lines.append(row(f"  with the cores {label}", part.figure, part.unit) + part.note)
    return lines


def describe_host(results: Results) -> list[str]:
    spans = [sweep.conditions for sweeps in results.rounds for sweep in sweeps if sweep.conditions]
    if not spans:
        return []
    latencies = sorted(each.core_latency_ns for span in spans for each in span)
    tenth = len(latencies) // 10
    return [f"  Between the cores and back: {median(latencies):.0f} ns, mostly "
            f"{latencies[tenth]:.0f} to {latencies[-1 - tenth]:.0f}. A hypervisor took "
            f"{stolen_share(spans[0][0], spans[-1][-1]):.1%} of their time."]


def table(group: Group, results: Results, builds: int) -> str:
    lines = [group.title + (f"; {len(results.rounds)} rounds" if group.measures else "")]
    for build in range(builds):
        if builds > 1:
            lines.append(" The other build" if build else " This build")
        lines += [row(measure.label, estimate(figures), measure.unit)
                  for index, measure in enumerate(group.measures)
                  if any(figures := results.figures((build, index)))]
    if builds > 1:
        lines.append(" This build against the other")
        lines += [judgement.row() for judgement in judge(group, results, builds)]
    else:
        for target in group.targets:
            lines.append(judge_target(group, results, target).row())
            lines += describe_placings(group, results, target)
    lines += [f"  Skipped {skip}" for skip in group.skips]
    return "\n".join([*lines, *describe_host(results), ""])
