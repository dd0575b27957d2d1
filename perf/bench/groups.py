"""What is measured, and the targets. Data goes from node 1 (virtio) to node 0 (vhost).

Each function sets a group's contenders up for one round, on a stack that ends them. A contender
stands next to its baselines, since slices that are far apart more often straddle a change.
"""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from . import kernel_wire, micro, nccl, tcp
from .build import Build
from .details import Details
from .lab import WIRE, Lab, Nodes, running_lab, shareable_files
from .rows import Group, Kind, Take

Setup = Callable[[Build, ExitStack], Group]

GROUPS: dict[str, Setup] = {}
IDLE_QPS = 40_000
ONE_SLICE_A_ROUND = 60_000


def benchmark(function: Setup) -> None:
    GROUPS[function.__name__.removesuffix("_group").replace("_", "-")] = function


def add_stream(group: Group, label: str, nodes: Nodes, take: Take) -> int:
    """Adds a rate of Braid's, and under it the workers' CPU time."""
    index = group.add(label, "Gb/s", take)
    Details(group, nodes, take)
    return index


def lossy_lab(build: Build, stack: ExitStack, percent: int) -> Lab:
    lab = stack.enter_context(running_lab(build))
    lab.set_faults("--loss", str(percent))
    return lab


@benchmark
def nccl_group(build: Build, stack: ExitStack) -> Group:
    group = Group(f"NCCL's transports as its proxy drives them, with no GPU; Braid on {WIRE}")
    clean, lossy = (lossy_lab(build, stack, percent) for percent in (0, 1))
    loopbacks = {name: nccl.on_loopback(stack, name) for name in tcp.algorithms()}
    pairs = {name: tcp.veth_pair(stack) for name in tcp.algorithms()}
    links = {name: nccl.on_lossy_link(pair, name, 1) for name, pair in pairs.items()}
    ranks = partial(nccl.ranks, build, stack)

    def braid_stream(label: str, lab: Lab, *changes: str) -> tuple[int, Details]:
        take = ranks(nccl.on_braid(lab, *changes), "IB", "stream")
        index, details = group.add(label, "Gb/s", take), Details(group, lab, take)
        details.add_route()
        return index, details

    def socket_stream(label: str, places: dict[str, nccl.Place], name: str) -> int:
        return group.rival(f"Sockets ({name}) {label}", "Gb/s",
                           ranks(places[name], "Socket", "stream"))

    def lossy_socket_stream(name: str) -> int:
        index = socket_stream(f"on {tcp.WIRE}, offloads off, 1% loss", links, name)
        group.detail("of its packets, those lost", "%",
                     lambda _: tcp.loss_seen_percent(pairs[name].pids[0]))
        return index

    cubic = socket_stream("on loopback", loopbacks, "cubic")
    braid, _ = braid_stream("Braid, each way", clean)
    bbr = socket_stream("on loopback", loopbacks, "bbr")
    group.at_least(1, "Braid against sockets on loopback", braid, cubic, bbr)
    braid_stream("Braid without the preloaded library", clean, "--unset=LD_PRELOAD")

    cubic = lossy_socket_stream("cubic")
    braid, details = braid_stream("Braid, 1% loss", lossy)
    details.add_loss(1)
    bbr = lossy_socket_stream("bbr")
    group.at_least(3, "Braid against sockets, at 1% loss", braid, cubic, bbr)

    for faults, lab, places in (("no loss", clean, loopbacks), ("1% loss", lossy, links)):
        label = f"8 B ping-pong, {faults}, half a round trip"
        group.add(f"{label}: Braid", "us", ranks(nccl.on_braid(lab), "IB", "ping-pong"))
        group.rival(f"{label}: sockets", "us", ranks(places["cubic"], "Socket", "ping-pong"))
    return group


@benchmark
def bandwidth(build: Build, stack: ExitStack) -> Group:
    group = Group(f"1 MiB writes, cached, on {WIRE}; TCP on {tcp.WIRE}")
    lab = stack.enter_context(running_lab(build))

    def kernel(label: str, pair: tcp.VethPair) -> list[int]:
        return [group.rival(f"TCP ({name}), {label}", "Gb/s",
                            pair.measure(build, stack, "stream", name))
                for name in reversed(tcp.algorithms())]

    fast_tcp = kernel("offloads on", tcp.veth_pair(stack, offloads=True))
    shared = add_stream(group, "Shareable memory", lab, micro.stream(lab, stack, "--shared"))
    raw = group.add("Raw limit", "Gb/s", micro.wire(build, stack, "stream"))
    ordinary = add_stream(group, "Ordinary memory", lab, micro.stream(lab, stack))
    slow_tcp = kernel("offloads off", tcp.veth_pair(stack))
    add_stream(group, "Shareable memory, the other way", lab,
               micro.stream(lab, stack, "--shared", source=0))
    group.at_least(0.8, "Shareable memory against the raw limit", shared, raw)
    group.at_least(1, "Shareable memory against TCP with offloads", shared, *fast_tcp)
    group.at_least(0.75, "Ordinary memory against shareable", ordinary, shared)
    group.at_least(0.62, "Ordinary memory against the raw limit", ordinary, raw)
    group.at_least(3, "Ordinary memory against TCP without offloads", ordinary, *slow_tcp)
    return group


@benchmark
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


@benchmark
def slow_pages(build: Build, stack: ExitStack) -> Group:
    group = Group(f"The longest 64 B round trip of a bystander, on {WIRE}", slice_ms=1000)
    lab = stack.enter_context(running_lab(build))
    group.add("Alone", "ms", partial(micro.longest_round_trip_ms, lab, None))
    if build.as_job:  # Only root can make pages slow.
        for label, page_ms in (("pages take 10 ms each", 10), ("page never comes", 1_000_000)):
            longest = group.add(f"Beside a client whose {label}", "ms",
                                partial(micro.longest_round_trip_ms, lab, page_ms))
            group.at_most(50, f"When a client's {label}", longest)
    return group


@benchmark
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


@benchmark
def loss(build: Build, stack: ExitStack) -> Group:
    group = Group(f"1 MiB writes, ordinary memory, on {WIRE}; faults in both directions")
    lab = stack.enter_context(running_lab(build))

    def add(percent: int, link: str, delay: str, rate: str) -> int:
        transfer = micro.stream(lab, stack)

        def impaired(milliseconds: int) -> float:
            lab.set_faults("--loss", str(percent), "--delay", delay, "--rate", rate)
            return transfer(milliseconds)

        index = group.add(f"{percent}% loss, {link}", "Gb/s", impaired)
        details = Details(group, lab, impaired)
        if percent > 0:
            details.add_loss(percent)
        return index

    for link, delay, rate in (("on an 8 Gb/s link", "0", "8G"), ("the CPU as the limit", "0", "0"),
                              ("the same with 50 us of delay", "50us", "0")):
        light, lossless, heavy = (add(percent, link, delay, rate) for percent in (1, 0, 10))
        group.at_least(0.95, f"Kept at 1% loss, {link}", light, lossless)
        group.at_least(0.7, f"Kept at 10% loss, {link}", heavy, lossless)
    return group


@benchmark
def kernel_wire_loss(build: Build, stack: ExitStack) -> Group:
    group = Group(f"Braid's udp port and TCP on one wire: {kernel_wire.WIRE}")
    for percent in (0, 1):
        wire = kernel_wire.KernelWire(build, stack, percent)
        cubic, bbr = (wire.pair.measure(build, stack, "stream", name) for name in tcp.algorithms())
        rates = []
        for name, kind, take in (("TCP (cubic)", Kind.RIVAL, cubic),
                                 ("Braid", Kind.BRAID, micro.stream(wire, stack, source=0)),
                                 ("TCP (bbr)", Kind.RIVAL, bbr)):
            rates.append(group.add(f"{name}, {percent}% loss", "Gb/s", take, kind))
            if percent > 0:
                seen = group.detail("of its packets, the router dropped", "%",
                                    wire.loss_seen_by(take))
                group.at_least(0.9, f"Loss that {name} had", seen)
    group.at_least(2, "Braid against the better TCP, at 1% loss", rates[1], rates[0], rates[2])
    return group


@benchmark
def small_messages(build: Build, stack: ExitStack) -> Group:
    group = Group(f"64 B messages on {WIRE}; TCP on {tcp.WIRE}")
    lab = stack.enter_context(running_lab(build))

    def in_millions(gbps: Take) -> Take:
        return lambda milliseconds: 1000 * gbps(milliseconds) / (8 * 64)

    writes = micro.stream(lab, stack, "--bytes", "64", "--list", "64")
    braid = group.add("Writes, in lists of 64", "M/s", in_millions(writes))
    Details(group, lab, writes)
    kernel = group.rival("TCP, TCP_NODELAY, one send each", "M/s",
                         in_millions(tcp.veth_pair(stack).measure(build, stack, "rate")))
    group.at_least(10, "Braid against TCP", braid, kernel)
    return group


@benchmark
def latency(build: Build, stack: ExitStack) -> Group:
    group = Group(f"64 B round trips on {WIRE}; TCP on {tcp.WIRE}")
    lab = stack.enter_context(running_lab(build))
    pair = tcp.veth_pair(stack)
    port = group.add("Port to port", "us", micro.wire(build, stack, "frames"))
    engine = group.add("Engine to engine", "us", micro.wire(build, stack, "sends"))
    polled = group.rival("TCP, busy-polled", "us", pair.measure(build, stack, "polled"))
    perftest = group.add("ib_write_lat, half a round trip", "us", lab.write_latency_us)
    round_trip = pair.measure(build, stack, "blocking")
    blocking = group.rival("TCP, blocking, half a round trip", "us",
                           lambda milliseconds: round_trip(milliseconds) / 2)
    group.at_most(2.5, "Engines against the port", engine, port)
    group.at_most(0.4, "Engines against busy-polled TCP", engine, polled)
    group.at_most(2, "ib_write_lat against blocking TCP", perftest, blocking)
    group.at_most(100, "ib_write_lat", perftest)
    return group


def beside_a_transfer(build: Build, stack: ExitStack, title: str, *faults: str) -> Group:
    # A 99th percentile takes a thousand round trips or more.
    group = Group(f"64 B round trips beside 1 MiB writes that saturate {title}", slice_ms=2000)
    rates, tails = [], []
    for profile in ("default", "latency"):
        lab = stack.enter_context(running_lab(build, profile=profile))
        lab.set_faults("--loss", "0", *faults)
        beside = micro.Beside(lab, micro.stream(lab, stack))
        rates.append(group.add(f"Profile {profile}: the transfer", "Gb/s", beside.gbps))
        group.add(f"Profile {profile}: the median round trip", "us", beside.median_us)
        tails.append(group.add(f"Profile {profile}: its 99th percentile", "us", beside.p99_us))
    group.at_least(3, "The 99th percentile, default against latency", *tails)
    group.at_least(0.9, "The transfer, latency against default", rates[1], rates[0])
    return group


@benchmark
def busy_link_1g(build: Build, stack: ExitStack) -> Group:
    return beside_a_transfer(build, stack, "an injected 1 Gb/s bottleneck", "--rate", "1G")


@benchmark
def busy_link_5g(build: Build, stack: ExitStack) -> Group:
    return beside_a_transfer(build, stack, "an injected 5 Gb/s bottleneck", "--rate", "5G")


@benchmark
def busy_cores(build: Build, stack: ExitStack) -> Group:
    return beside_a_transfer(build, stack, f"both workers, on {WIRE}")


@benchmark
def all_reduce(build: Build, stack: ExitStack) -> Group:
    group = Group(f"An all-reduce of 64 MiB of int32 between two ranks, on {WIRE}",
                  ONE_SLICE_A_ROUND)
    clean, lossy = (lossy_lab(build, stack, percent) for percent in (0, 10))
    lossy.set_faults("--duplicate", "10")
    for lab, faults in ((clean, "no faults"), (lossy, "10% loss, 10% duplicated")):
        for memory, kind in (("shared", "shareable"), ("ordinary", "ordinary")):
            for method, name in (("reduce", "Remote reduce"), ("add", "Send, then add")):
                group.add(f"{name}, {kind} memory, {faults}", "ms",
                          micro.all_reduce_ms(lab, method, memory))
    return group


@benchmark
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


@benchmark
def handoff(build: Build, _stack: ExitStack) -> Group:
    group = Group("Time for each packet that arrives at another worker than its QP's")
    for burst in (1, 8, 32):
        for side, key in (("Passing it on", "pass_ns"), ("Taking it", "take_ns")):
            group.add(f"{side}, in bursts of {burst}", "ns",
                      micro.counter(build, "handoff", f"handoff/other/burst:{burst}/", key))
    return group


@benchmark
def working_set(build: Build, stack: ExitStack) -> Group:
    group = Group(f"Writes over 256 MiB of memory, on {WIRE}")
    lab = stack.enter_context(running_lab(build))

    def add(label: str, *options: str) -> int:
        return add_stream(group, label, lab, micro.stream(lab, stack, "--mebibytes=256", *options))

    group.add("Raw limit", "Gb/s", micro.wire(build, stack, "stream", 256))
    shared = add("1 MiB messages, shareable memory", "--shared")
    ordinary = add("1 MiB messages, ordinary memory")
    single = add("64 KiB messages, ordinary memory, one QP", "--bytes=65536")
    crowd = add("64 KiB messages, ordinary memory, 4,000 QPs", "--bytes=65536", "--qps=4000")
    group.at_least(0.75, "Ordinary memory against shareable", ordinary, shared)
    group.at_least(0.85, "4,000 QPs against one", crowd, single)
    return group


@benchmark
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


@benchmark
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


@benchmark
def planes(build: Build, stack: ExitStack) -> Group:
    group = Group(f"Two planes of {WIRE}", ONE_SLICE_A_ROUND)
    lab = stack.enter_context(running_lab(build, "--planes", "2"))
    back = group.add("A plane that was a black hole is in use again after", "ms",
                     lambda _: lab.plane_return_ms())
    group.at_most(1000, "Its return", back)
    return group
