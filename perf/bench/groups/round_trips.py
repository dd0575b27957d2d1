"""Groups that time short messages, alone and beside other work."""

from contextlib import ExitStack
from functools import partial

from .. import micro, tcp
from ..build import Build
from ..lab import WIRE, running_lab
from ..rows import Group


def latency(build: Build, stack: ExitStack) -> Group:
    group = Group(f"64 B round trips on {WIRE}; TCP on {tcp.WIRE}, offloads on")
    lab = stack.enter_context(running_lab(build))
    pair = tcp.veth_pair(stack, offloads=True)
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


def slow_pages(build: Build, stack: ExitStack) -> Group:
    group = Group(f"The longest 64 B round trip of a bystander, on {WIRE}", slice_ms=1000)
    lab = stack.enter_context(running_lab(build))
    group.add("Alone", "ms", partial(micro.longest_round_trip_ms, lab, None))
    if not build.as_job:
        group.skips.append("the slow pages: only root can make them")
        return group
    for label, page_ms in (("pages take 10 ms each", 10), ("page never comes", 1_000_000)):
        longest = group.add(f"Beside a client whose {label}", "ms",
                            partial(micro.longest_round_trip_ms, lab, page_ms))
        group.at_most(50, f"When a client's {label}", longest)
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


def busy_link_1g(build: Build, stack: ExitStack) -> Group:
    return beside_a_transfer(build, stack, "an injected 1 Gb/s bottleneck", "--rate", "1G")


def busy_link_5g(build: Build, stack: ExitStack) -> Group:
    return beside_a_transfer(build, stack, "an injected 5 Gb/s bottleneck", "--rate", "5G")


def busy_cores(build: Build, stack: ExitStack) -> Group:
    return beside_a_transfer(build, stack, f"both workers, on {WIRE}")
