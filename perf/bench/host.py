"""What the host does to a measurement: it moves the cores apart, and takes time from them."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

PROBE_MS = 2

# The host's places for the cores differ by a factor of three or more in their latency.
MOST_LATENCY_CHANGE = 1.5
MOST_STOLEN = 0.1

# A round trip takes longer than this between cores that share no cache, and less between others.
FAR_NS = 250


@dataclass(frozen=True)
class Conditions:
    """The host, between two slices."""

    seconds: float
    core_latency_ns: float
    stolen_seconds: float  # By the hypervisor since boot, as the mean over the cores.

    def are_cores_far(self) -> bool:
        return self.core_latency_ns > FAR_NS


def observe(core_latency_ns: Callable[[int], float]) -> Conditions:
    ticks = int(Path("/proc/stat").read_text().split()[8])
    stolen = ticks / os.sysconf("SC_CLK_TCK") / os.sysconf("SC_NPROCESSORS_ONLN")
    return Conditions(time.monotonic(), core_latency_ns(PROBE_MS), stolen)


def stolen_share(first: Conditions, last: Conditions) -> float:
    return (last.stolen_seconds - first.stolen_seconds) / (last.seconds - first.seconds)


def is_steady(span: list[Conditions]) -> bool:
    """Whether slices that ran between these observations had the same host."""
    latencies = [each.core_latency_ns for each in span]
    return (max(latencies) <= MOST_LATENCY_CHANGE * min(latencies)
            and stolen_share(span[0], span[-1]) <= MOST_STOLEN)
