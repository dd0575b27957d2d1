"""Groups that measure the rate of one lossless stream."""

from contextlib import ExitStack
from functools import partial

from .. import micro, tcp
from ..build import Build
from ..details import Details, add_stream
from ..lab import WIRE, running_lab, shareable_files
from ..rows import Group, Take


def bandwidth(build: Build, stack: ExitStack) -> Group:
    group = Group(f"1 MiB writes, cached, on {WIRE}; TCP on {tcp.WIRE}")
    lab = stack.enter_context(running_lab(build))

    def kernel(label: str, pair: tcp.VethPair) -> list[int]:
        return [group.rival(f"TCP ({name}), {label}", "Gb/s",
                            pair.measure(build, stack, "stream", name))
                for name in reversed(tcp.ALGORITHMS)]

    fast_tcp = kernel("offloads on", tcp.veth_pair(stack, offloads=True))
    shared = add_stream(group, "Shareable memory", lab, micro.stream(lab, stack, "--shared"))
    raw = group.add("Raw limit", "Gb/s", micro.wire(build, stack, "stream"))
    ordinary = add_stream(group, "Ordinary memory", lab, micro.stream(lab, stack))
    slow_tcp = kernel("offloads off", tcp.veth_pair(stack))
    add_stream(group, "Shareable memory, the other way", lab,
               micro.stream(lab, stack, "--shared", source=0))
    group.at_least(0.75, "Shareable memory against the raw limit", shared, raw)
    group.at_least(1.2, "Shareable memory against TCP with offloads", shared, *fast_tcp)
    group.at_least(0.75, "Ordinary memory against shareable", ordinary, shared)
    group.at_least(0.62, "Ordinary memory against the raw limit", ordinary, raw)
    group.at_least(3, "Ordinary memory against TCP without offloads", ordinary, *slow_tcp)
    return group


def memory(build: Build, stack: ExitStack) -> Group:
    group = Group(f"ib_write_bw, whose messages are its working set, on {WIRE}", slice_ms=300)
    lab = stack.enter_context(running_lab(build))
    for mebibytes in (1, 256):
        size = mebibytes << 20
        shared, ordinary = (
            group.add(f"{mebibytes} MiB of {kind}", "Gb/s", partial(lab.write_gbps, size, files))
            for kind, files in (("shareable memory", stack.enter_context(shareable_files(size))),
                                ("malloc's", None))
        )
        group.at_least(0.75, f"malloc against shareable, {mebibytes} MiB", ordinary, shared)
    return group


def operations(build: Build, stack: ExitStack) -> Group:
    group = Group(f"1 MiB messages, ordinary memory, on {WIRE}")
    lab = stack.enter_context(running_lab(build))
    read, write, send = (
        add_stream(group, f"{name.title()}s", lab, micro.stream(lab, stack, "--operation", name))
        for name in ("read", "write", "send")
    )
    add_stream(group, "Writes, the other way", lab, micro.stream(lab, stack, source=0))
    group.at_least(0.9, "Reads against writes", read, write)
    group.at_least(0.9, "Sends against writes", send, write)
    return group


def small_messages(build: Build, stack: ExitStack) -> Group:
    group = Group(f"64 B messages on {WIRE}; TCP on {tcp.WIRE}, offloads on")
    lab = stack.enter_context(running_lab(build))

    def in_millions(gbps: Take) -> Take:
        return lambda milliseconds: 1000 * gbps(milliseconds) / (8 * 64)

    def add_writes(label: str, *options: str) -> int:
        writes = micro.stream(lab, stack, "--bytes=64", "--list=64", *options)
        index = group.add(f"Writes in lists of 64, {label}", "M/s", in_millions(writes))
        Details(group, lab, writes)
        return index

    braid = add_writes("adjacent, so that 8 share a packet")
    pair = tcp.veth_pair(stack, offloads=True)
    kernel = group.rival("TCP, TCP_NODELAY, one send each", "M/s",
                         in_millions(pair.measure(build, stack, "rate")))
    add_writes("64 B apart, a packet each", "--gap=64")
    group.at_least(20, "Adjacent writes against TCP", braid, kernel)
    return group


def working_set(build: Build, stack: ExitStack) -> Group:
    group = Group(f"Writes over 256 MiB of memory, on {WIRE}")
    lab = stack.enter_context(running_lab(build))

    def add(label: str, *options: str) -> int:
        return add_stream(group, label, lab, micro.stream(lab, stack, "--mebibytes=256", *options))

    group.add("Raw limit", "Gb/s", micro.wire(build, stack, "stream", 256))
    shared = add("1 MiB messages, shareable memory", "--shared")
    ordinary = add("1 MiB messages, ordinary memory")
    group.at_least(0.75, "Ordinary memory against shareable", ordinary, shared)

    def add_qps(count: int) -> int:
        """Whatever the count, 4,096 messages are outstanding, which cover the memory once."""
        own_lab = stack.enter_context(running_lab(build))  # So that no other has its idle QPs.
        take = micro.stream(own_lab, stack, "--mebibytes=256", "--bytes=65536", f"--qps={count}",
                            "--outstanding=4096", "--time-whole")
        qps = "one QP" if count == 1 else f"{count:,} QPs"
        return add_stream(group, f"64 KiB messages, ordinary memory, {qps}", own_lab, take)

    many, single, most = (add_qps(count) for count in (4000, 1, 40_000))
    group.at_least(0.9, "4,000 QPs against one", many, single)
    group.at_least(0.8, "40,000 QPs against one", most, single)
    return group
