"""The programs of perf/micro."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from contextlib import ExitStack

from . import slices
from .build import Build
from .lab import Lab, Nodes
from .processes import output_of, run, scratch_directory, started, wait_until
from .rows import Take

CpuPair = tuple[int, int]  # For end 0 and for end 1.


def first_cpus() -> CpuPair:
    first, second, *_ = sorted(os.sched_getaffinity(0))
    return first, second


def on_cpus(cpus: Sequence[int]) -> list[str]:
    """A command's prefix. With no CPUs, the command may run on any."""
    return ["taskset", "--cpu-list", ",".join(map(str, cpus))] if cpus else []


def counter(build: Build, name: str, case: str, key: str, scale: float = 1) -> Take:
    """A counter of one case of a Google Benchmark program."""
    def take(milliseconds: int) -> float:
        report = run([build.micro(name), f"--benchmark_filter=^{case}", "--benchmark_format=json",
                      f"--benchmark_min_time={milliseconds / 1000}"])
        return scale * float(json.loads(report)["benchmarks"][0][key])

    return take


def wire_ends(build: Build, stack: ExitStack, what: str, mebibytes: int,
              cpus: CpuPair) -> slices.Ends:
    directory = stack.enter_context(scratch_directory())
    socket = directory / "vhost"

    def end(number: int) -> list[str]:
        return [*on_cpus([cpus[number]]), "env", f"RUNTIME_DIRECTORY={directory}",
                build.micro("wire"), what, str(socket), str(number), str(mebibytes)]

    first = slices.start(stack, end(0))
    wait_until(socket.exists, first)
    return slices.Ends(first, slices.start(stack, end(1)))


def wire(build: Build, stack: ExitStack, what: str, mebibytes: int = 1) -> Take:
    """The figure that end 0 of the bare vhost wire prints."""
    return slices.together([wire_ends(build, stack, what, mebibytes, first_cpus())])


def stream(nodes: Nodes, stack: ExitStack, *options: str, source: int = 1,
           cpus: Sequence[int] = ()) -> Take:
    """The Gb/s of queue_pairs, with those options."""
    command = [nodes.build.micro("queue_pairs"), nodes.socket(source), nodes.socket(1 - source)]
    return slices.sliced(slices.start(stack, [*on_cpus(cpus), *nodes.build.as_job, *command,
                                              *options]))


def short_writes(lab: Lab, milliseconds: int) -> list[str]:
    return [*lab.build.as_job, lab.build.micro("short_writes"), lab.socket(1), lab.socket(0),
            str(milliseconds)]


def longest_round_trip_ms(lab: Lab, page_ms: int | None, milliseconds: int) -> float:
    """Of short writes, while another client begins to wait that long for each of its pages."""
    with started(short_writes(lab, milliseconds)) as bystander, ExitStack() as stack:
        if page_ms is not None:
            slices.answers([slices.start(stack, [lab.build.micro("slow_pages"), lab.socket(1),
                                                 lab.socket(0), str(page_ms)])])
        longest_us = float(output_of(bystander).split()[2])
    return longest_us / 1000


class Beside:
    """Short writes during a stream. One run gives a figure to each of the three methods."""

    def __init__(self, lab: Lab, transfer: Take) -> None:
        self.lab = lab
        self.transfer = transfer
        self.unread: dict[str, float] = {}

    def figure(self, name: str, milliseconds: int) -> float:
        if name not in self.unread:
            with started(short_writes(self.lab, milliseconds * 9 // 10)) as writer:
                self.unread["gbps"] = self.transfer(milliseconds)
                self.unread.update(zip(("median", "p99"), map(float, output_of(writer).split())))
        return self.unread.pop(name)

    def gbps(self, milliseconds: int) -> float:
        return self.figure("gbps", milliseconds)

    def median_us(self, milliseconds: int) -> float:
        return self.figure("median", milliseconds)

    def p99_us(self, milliseconds: int) -> float:
        return self.figure("p99", milliseconds)


def all_reduce_ms(lab: Lab, method: str, memory: str) -> Take:
    return lambda _: float(run([*lab.build.as_job, lab.build.micro("all_reduce"), method, memory,
                                "32", "5", lab.socket(0), lab.socket(1)]))
