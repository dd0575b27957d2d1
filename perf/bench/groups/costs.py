"""Groups that measure what a packet costs in time, and an idle QP in time and memory."""

import time
from contextlib import ExitStack
from functools import partial

from .. import micro
from ..build import Build
from ..lab import running_lab
from ..rows import ONE_SLICE_A_ROUND, Group, Take

IDLE_QPS = 40_000


def engine(build: Build, _stack: ExitStack) -> Group:
    group = Group("Time for each packet: the mean of the two sides")

    def nanoseconds(case: str, sides: int) -> Take:
        return micro.counter(build, "engine", case, "seconds_per_packet", 1e9 / sides)

    alone = group.add("Engine alone, 4 KiB packets, acknowledgments included", "ns",
                      nanoseconds("engine_alone/1048576", 2))
    work = group.add("One 4 KiB memcpy and CRC", "ns", nanoseconds("copy_and_crc", 1))
    group.add("Engine alone, 64 B messages", "ns", nanoseconds("engine_alone/64", 2))
    group.at_most(0.5, "The engine against the copy and the CRC", alone, work)
    return group


def handoff(build: Build, _stack: ExitStack) -> Group:
    group = Group("Time for each packet that arrives at another worker than its QP's")
    for burst in (1, 8, 32):
        for side, key in (("Passing it on", "pass_ns"), ("Taking it", "take_ns")):
            group.add(f"{side}, in bursts of {burst}", "ns",
                      micro.counter(build, "handoff", f"handoff/other/burst:{burst}/", key))
    return group


def idle_memory(build: Build, _stack: ExitStack) -> Group:
    group = Group("The daemon's memory for each idle QP, its queues left out", ONE_SLICE_A_ROUND)

    def kibibytes(count: int, message_bytes: int, _milliseconds: int) -> float:
        with running_lab(build) as lab, ExitStack() as programs:
            before = lab.heap_bytes()
            micro.stream(lab, programs, f"--idle-qps={count}", f"--idle-bytes={message_bytes}")
            after = lab.heap_bytes()
        return max(now - then for now, then in zip(after, before)) / count / 1024

    for label, count, size in (("64 B", IDLE_QPS, 64), ("1 MiB", 4000, 1 << 20)):
        memory = group.add(f"{count:,} QPs that have each sent {label}", "KiB",
                           partial(kibibytes, count, size))
        group.at_most(4, f"After {label}", memory)
    return group


def idle(build: Build, stack: ExitStack) -> Group:
    group = Group(f"{IDLE_QPS:,} idle QPs, each of which has carried a message")
    quiet, crowded = (stack.enter_context(running_lab(build)) for _ in range(2))

    def cpu_percent(milliseconds: int) -> float:
        time.sleep(0.2)
        start = crowded.cpu_seconds()
        time.sleep(milliseconds / 1000)
        return 1e5 * max(b - a for a, b in zip(start, crowded.cpu_seconds())) / milliseconds

    baseline = group.add("One QP, 1 MiB writes, alone", "Gb/s", micro.stream(quiet, stack))
    crowd = group.add("The same among the idle QPs", "Gb/s",
                      micro.stream(crowded, stack, f"--idle-qps={IDLE_QPS}"))
    cpu = group.detail("CPU time of the daemon while nothing is sent", "%", cpu_percent)
    group.at_least(0.95, "Among the idle QPs against alone", crowd, baseline)
    group.at_most(1, "An idle daemon", cpu)
    return group
