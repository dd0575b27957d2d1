"""The group that measures how a device scales with its workers, on as many cores as there are.

The vhost wire joins each worker's queue to that of the other node's worker of the same number. A
daemon gives a program's QPs to its workers in turn, so both ends of a QP are on one such pair, and
no packet is handed off, as with a NIC that steers by QP. One row shifts the receiver's QPs by one
worker, so that every packet is.
"""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from .. import micro, needs, slices, tcp, topology
from ..build import Build
from ..details import Details
from ..lab import WIRE
from ..pinned import PinnedNodes
from ..rows import Group, Take

OF_LINEAR = 0.85
MOST_WORKERS = 8  # DPDK's virtio_user has no more pairs of queues.
USUAL_COUNTS = (1, 2, 4, 8)
QPS_A_WORKER = 4
MESSAGES_A_WORKER = 8


@dataclass(frozen=True)
class Memory:
    name: str
    options: tuple[str, ...]  # Of queue_pairs.
    cores_a_worker: int  # At both nodes together.

    def cores_for(self, workers: int) -> int:
        """One more is for the program, which posts only long messages, and so keeps up."""
        return self.cores_a_worker * workers + 1

    def most_workers(self, cores: int) -> int:
        return min((cores - 1) // self.cores_a_worker, MOST_WORKERS)


SHAREABLE = Memory("shareable memory", ("--shared",), 2)
ORDINARY = Memory("ordinary memory", (), 4)  # Each worker has a copier in the program.


@dataclass(frozen=True)
class Plan:
    """Which rows fit on which CPUs. The workers take the first, and the program all the others."""

    cpus: Sequence[int]
    mebibytes: int = 256  # The working set at each end, whatever the number of workers.
    message_kibibytes: int = 1024

    def counts(self, memory: Memory) -> list[int]:
        """The usual numbers of workers that fit, and the most that do."""
        most = memory.most_workers(len(self.cpus))
        return [count for count in range(1, most + 1) if count in USUAL_COUNTS or count == most]

    def pairs(self, workers: int) -> list[micro.CpuPair]:
        return [(self.cpus[2 * index], self.cpus[2 * index + 1]) for index in range(workers)]

    def program_cpus(self, workers: int) -> Sequence[int]:
        return self.cpus[2 * workers:]

    def skips(self) -> list[str]:
        cores = len(self.cpus)
        skips = [f"{workers_text(count)} with {memory.name}: that takes {memory.cores_for(count)} "
                 f"whole cores, and there are {cores}"
                 for memory in (SHAREABLE, ORDINARY) for count in USUAL_COUNTS
                 if count not in self.counts(memory)]
        if cores >= SHAREABLE.cores_for(MOST_WORKERS + 1):
            skips.append(f"more than {MOST_WORKERS} workers: the wire has no more queues")
        return skips


def workers_text(count: int) -> str:
    return "1 worker" if count == 1 else f"{count} workers"


class Rows:
    """Each method sets a contender up with that many workers a side, and adds it to `group`."""

    def __init__(self, build: Build, stack: ExitStack, plan: Plan) -> None:
        self.build = build
        self.stack = stack
        self.plan = plan
        self.group = Group(f"Pinned, spinning workers at each end of {WIRE}; writes of "
                           f"{plan.message_kibibytes:,} KiB over {plan.mebibytes} MiB",
                           skips=plan.skips())
        self.nodes: dict[int, PinnedNodes] = {}  # By the number of workers.

    def stream(self, workers: int, memory: Memory, *options: str) -> Take:
        if workers not in self.nodes:
            self.nodes[workers] = PinnedNodes(self.build, self.stack, self.plan.pairs(workers))
        return self.nodes[workers].stream(self.stack, self.plan.program_cpus(workers),
                                          *memory.options, *options)

    def add_rate(self, workers: int, memory: Memory, qps: int, shifted: bool = False) -> int:
        busy = min(qps, workers)
        take = self.stream(workers, memory, f"--mebibytes={self.plan.mebibytes}", f"--qps={qps}",
                           f"--bytes={self.plan.message_kibibytes << 10}",
                           f"--outstanding={MESSAGES_A_WORKER * busy}", "--time-whole",
                           f"--shift={int(shifted)}")
        label = (f"{workers_text(workers)}, {memory.name}, {'one QP' if qps == 1 else f'{qps} QPs'}"
                 + (", every packet handed off" if shifted else ""))
        index = self.group.add(label, "Gb/s", take)
        details = Details(self.group, self.nodes[workers], take)
        if busy > 1:
            details.add_spread(workers)
        if workers > 1:
            details.add_handoffs(expected=shifted)
        return index

    def add_round_trip(self, workers: int, memory: Memory) -> None:
        gbps = self.stream(workers, memory, "--bytes=64", "--outstanding=1")
        self.group.add(f"64 B from posting to completion, {workers_text(workers)}, {memory.name}",
                       "us", lambda milliseconds: 8 * 64 / gbps(milliseconds) / 1000)

    def add_raw_limit(self, workers: int) -> None:
        share = max(1, self.plan.mebibytes // workers)
        ends = [micro.wire_ends(self.build, self.stack, "stream", share, pair)
                for pair in self.plan.pairs(workers)]
        self.group.add(f"Raw limit on the cores of {workers_text(workers)}, a wire for each",
                       "Gb/s", slices.together(ends))

    def over_tcp(self, workers: int, link: tcp.VethPair, what: str) -> Take:
        return slices.together([link.ends(self.build, self.stack, what, "cubic", pair)
                                for pair in self.plan.pairs(workers)])

    def add_scaling(self, memory: Memory) -> None:
        """Adds the rate of each number of workers, side by side, and the targets."""
        rates = {count: self.add_rate(count, memory, QPS_A_WORKER * count)
                 for count in self.plan.counts(memory)}
        for count in list(rates)[1:]:
            self.group.at_least(OF_LINEAR * count, f"{count} workers against one, {memory.name}",
                                rates[count], rates[1])


def planned_group(build: Build, stack: ExitStack, plan: Plan) -> Group:
    rows = Rows(build, stack, plan)
    group, counts = rows.group, plan.counts(SHAREABLE)
    if not counts:
        return group
    rows.add_scaling(ORDINARY)
    rows.add_scaling(SHAREABLE)
    for count in counts:
        rows.add_raw_limit(count)
    for memory in (SHAREABLE, ORDINARY):
        for count in plan.counts(memory):
            rows.add_rate(count, memory, qps=1)
            rows.add_round_trip(count, memory)
    # These come last, since a shift also moves the QPs of whatever is set up after it.
    for count in counts[1:]:
        rows.add_rate(count, SHAREABLE, QPS_A_WORKER * count, shifted=True)
    if lack := needs.first_lack(build, needs.NAMESPACES):
        group.skips.append(f"TCP: {lack}")
        return group
    link = tcp.veth_pair(stack, offloads=True)
    group.rival("64 B there and back, busy-polled TCP", "us", rows.over_tcp(1, link, "polled"))
    for count in counts:
        group.rival(f"TCP with offloads on the cores of {workers_text(count)}, cached", "Gb/s",
                    rows.over_tcp(count, link, "stream"))
    return group


def workers(build: Build, stack: ExitStack) -> Group:
    return planned_group(build, stack, Plan(topology.whole_cores(os.sched_getaffinity(0))))
