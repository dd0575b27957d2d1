"""From noisy samples to an interval and a verdict."""

import math
from dataclasses import dataclass
from enum import Enum
from statistics import NormalDist, fmean, median, stdev

FEWEST_ROUNDS = 3
EXTREME = 1e6


class Verdict(Enum):
    """From best to worst."""

    MET = "met"
    UNDECIDED = "undecided"
    MISSED = "MISSED"


def student_t(degrees: int) -> float:
    """The 97.5th percentile of Student's t, by Fisher's expansion. It is within 1% from 2 up."""
    z = NormalDist().inv_cdf(0.975)
    terms = (z, (z**3 + z) / 4, (5 * z**5 + 16 * z**3 + 3 * z) / 96,
             (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
             (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160)
    return float(sum(term / degrees**power for power, term in enumerate(terms)))


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% confidence interval."""

    value: float
    low: float
    high: float

    def is_within(self, share: float) -> bool:
        return self.high - self.low <= 2 * share * self.value

    def at_least(self, bound: float) -> Verdict:
        if self.low >= bound:
            return Verdict.MET
        return Verdict.MISSED if self.high < bound else Verdict.UNDECIDED

    def at_most(self, bound: float) -> Verdict:
        if self.high <= bound:
            return Verdict.MET
        return Verdict.MISSED if self.low > bound else Verdict.UNDECIDED


def estimate(rounds: list[list[float]]) -> Estimate:
    """The geometric mean of each round's median.

    The interval comes from the spread between rounds, and not between slices. A round's slices
    share their processes and pages, which can favour one contender throughout.
    """
    # A contender that stalls gives zero, or as a baseline infinity, and neither has a logarithm.
    logs = [math.log(min(max(median(samples), 1 / EXTREME), EXTREME))
            for samples in rounds if samples]
    if not logs:
        return Estimate(math.nan, 0, math.inf)
    value = math.exp(fmean(logs))
    if len(logs) < FEWEST_ROUNDS:
        return Estimate(value, 0, math.inf)
    margin = math.exp(student_t(len(logs) - 1) * stdev(logs) / math.sqrt(len(logs)))
    return Estimate(value, value / margin, value * margin)
