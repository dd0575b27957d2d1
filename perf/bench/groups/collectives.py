"""Groups that measure what collective libraries send."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial

from .. import micro, mpi, nccl, tcp
from ..build import Build
from ..details import Details
from ..lab import WIRE, Lab, running_lab
from ..processes import Failure
from ..rows import ONE_SLICE_A_ROUND, Group, Kind


def lossy_lab(build: Build, stack: ExitStack, percent: int) -> Lab:
    lab = stack.enter_context(running_lab(build))
    lab.set_faults("--loss", str(percent))
    return lab


def nccl_group(build: Build, stack: ExitStack) -> Group:
    group = Group(f"NCCL's transports as its proxy drives them, with no GPU; Braid on {WIRE}")
    clean, lossy = (lossy_lab(build, stack, percent) for percent in (0, 1))
    loopbacks = {name: nccl.on_loopback(stack, name) for name in tcp.ALGORITHMS}
    pairs = {name: tcp.veth_pair(stack) for name in tcp.ALGORITHMS}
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
    group.at_least(1.35, "Braid against sockets on loopback", braid, cubic, bbr)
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


def mpi_group(build: Build, stack: ExitStack) -> Group:
    group = Group(f"Open MPI's all-reduce between two ranks; Braid on {WIRE}, TCP on loopback")
    lab = stack.enter_context(running_lab(build))
    hosts = {name: tcp.loopback(stack, name) for name in tcp.ALGORITHMS}

    def on_braid() -> int:
        return sum(lab.counters(node)["rx_payload_bytes"] for node in (0, 1))

    def add(size: int, label: str, host: int | None, launcher: mpi.Launcher) -> int:
        """Without a `host`, whose loopback is to carry the bytes, Braid is to carry them."""
        job = mpi.AllReduce(build, stack, launcher, size)
        name, unit, take = (("8 B", "us", job.microseconds) if size == 8 else
                            ("16 MiB", "Gb/s", job.gbps))

        def carried_percent(milliseconds: int) -> float:
            def totals() -> tuple[int, int, int]:
                braid = on_braid()
                return job.calls, braid, braid if host is None else tcp.loopback_bytes(host)

            before = totals()
            take(milliseconds)
            calls, braid, carried = (now - then for now, then in zip(totals(), before))
            needed = 2 * size * calls  # Each rank must receive as much as it contributes.
            if carried < needed or (host is not None and braid > 0):
                raise Failure(f"{name} over {label} took another transport: of {needed} bytes, "
                              f"its own carried {carried}, and Braid {braid}")
            return 100 * carried / needed

        index = group.add(f"{name}: {label}", unit, take, Kind.RIVAL if host else Kind.BRAID)
        if host is None:
            Details(group, lab, take).add_route()
        group.detail(f"bytes that {'the loopback' if host else 'Braid'} carried, against the "
                     "least possible", "%", carried_percent)
        return index

    def add_tcp(size: int, label: str, algorithm: str, transport: list[str]) -> int:
        host = hosts[algorithm]
        return add(size, f"{label} ({algorithm})", host, mpi.on_loopback(host, transport))

    def contenders(size: int) -> tuple[int, ...]:
        """Braid, and then its baselines."""
        bbr = add_tcp(size, "Open MPI's TCP", "bbr", mpi.OVER_TCP)
        cubic = add_tcp(size, "Open MPI's TCP", "cubic", mpi.OVER_TCP)
        braid = add(size, "Braid", None, mpi.on_braid(lab))
        return braid, bbr, cubic, add_tcp(size, "UCX's TCP", "cubic", mpi.OVER_UCX_TCP)

    group.at_least(1, "The rate of 16 MiB, Braid against the best TCP", *contenders(16 << 20))
    group.at_most(3, "The time of 8 B, Braid against the best TCP", *contenders(8))
    return group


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
