"""Groups that lose packets."""

from contextlib import ExitStack

from .. import kernel_wire, micro, tcp
from ..build import Build
from ..details import Details
from ..lab import WIRE, running_lab
from ..rows import ONE_SLICE_A_ROUND, Group, Kind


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

    links = (("on an 8 Gb/s link", "0", "8G", 0.98, 0.87),
             ("the CPU as the limit", "0", "0", 0.95, 0.8),
             ("the same with 50 us of delay", "50us", "0", 0.95, 0.7))
    for link, delay, rate, at_1, at_10 in links:
        light, lossless, heavy = (add(percent, link, delay, rate) for percent in (1, 0, 10))
        group.at_least(at_1, f"Kept at 1% loss, {link}", light, lossless)
        group.at_least(at_10, f"Kept at 10% loss, {link}", heavy, lossless)
    return group


def kernel_wire_loss(build: Build, stack: ExitStack) -> Group:
    group = Group(f"Braid's udp port and TCP on one wire: {kernel_wire.WIRE}")
    for percent in (0, 1):
        wire = kernel_wire.KernelWire(build, stack, percent)
        cubic, bbr = (wire.pair.measure(build, stack, "stream", name) for name in tcp.ALGORITHMS)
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


def planes(build: Build, stack: ExitStack) -> Group:
    group = Group(f"Two planes of {WIRE}", ONE_SLICE_A_ROUND)
    lab = stack.enter_context(running_lab(build, "--planes", "2"))
    back = group.add("A plane that was a black hole is in use again after", "ms",
                     lambda _: lab.plane_return_ms())
    group.at_most(1000, "Its return", back)
    return group
