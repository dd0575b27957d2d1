"""Runs a group's contenders in turn, and pairs their slices.

A round sets every contender up afresh, and then makes sweeps. A sweep gives each one slice, and the
next sweep goes the other way, so that a drift in the host favours nobody.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from .host import Conditions, is_steady
from .rows import SLICE_MS, Group, Kind

# A build's index, and a measure's.
Key = tuple[int, int]

DETAIL_MS = 500
WARM_UP_MS = 30


@dataclass
class Sweep:
    figures: dict[Key, float] = field(default_factory=dict)  # In the order of their slices.

    # Before each slice and after the last. Empty where slices are too long for a host to stay put.
    conditions: list[Conditions] = field(default_factory=list)

    def ratio(self, subject: Key, baseline: Key) -> float | None:
        """None if the host changed between the start of one slice and the end of the other."""
        first, last = sorted(list(self.figures).index(key) for key in (subject, baseline))
        if self.conditions and not is_steady(self.conditions[first:last + 2]):
            return None
        if self.figures[baseline] == 0:
            return math.inf if self.figures[subject] > 0 else 0
        return self.figures[subject] / self.figures[baseline]

    def were_cores_far(self, key: Key) -> bool | None:
        """As that slice began. None if the host was not observed."""
        if not self.conditions or key not in self.figures:
            return None
        return self.conditions[list(self.figures).index(key)].are_cores_far()


@dataclass
class Results:
    rounds: list[list[Sweep]] = field(default_factory=list)

    def figures(self, key: Key) -> list[list[float]]:
        return [[sweep.figures[key] for sweep in sweeps if key in sweep.figures]
                for sweeps in self.rounds]

    def ratios(self, subject: Key, baseline: Key) -> list[list[float]]:
        return [[ratio for sweep in sweeps if subject in sweep.figures
                 and (ratio := sweep.ratio(subject, baseline)) is not None]
                for sweeps in self.rounds]

    def with_cores(self, key: Key, far: bool) -> "Results":
        """Only the sweeps in which the cores were far apart for that slice, or only the others."""
        return Results([[sweep for sweep in sweeps if sweep.were_cores_far(key) is far]
                        for sweeps in self.rounds])


def run_round(groups: list[Group], seconds: int, observe: Callable[[], Conditions]) -> list[Sweep]:
    """`groups` has the same group for each build. With two builds, the rivals are left out."""
    slice_ms = groups[0].slice_ms

    def keys(*kinds: Kind) -> list[Key]:
        return [(build, index) for index, measure in enumerate(groups[0].measures)
                if measure.kind in kinds for build in range(len(groups))]

    def sweep(order: list[Key], milliseconds: int, observed: bool = False) -> Sweep:
        done = Sweep(conditions=[observe()] if observed else [])
        for build, index in order:
            done.figures[build, index] = groups[build].measures[index].take(milliseconds)
            if observed:
                done.conditions.append(observe())
        return done

    sliced = keys(Kind.BRAID, Kind.RIVAL) if len(groups) == 1 else keys(Kind.BRAID)
    is_short = slice_ms == SLICE_MS
    if is_short:
        sweep(sliced, WARM_UP_MS)
    sweeps = [sweep(sliced[::-1] if number % 2 else sliced, slice_ms, observed=is_short)
              for number in range(max(1, 1000 * seconds // slice_ms))]
    return [*sweeps, sweep(keys(Kind.DETAIL), DETAIL_MS)]
