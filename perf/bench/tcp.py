"""Kernel TCP between two network namespaces, which need no privilege."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from . import micro
from .processes import Failure, output_of, run, started, wait_for_listener, wait_until

WIRE = "veth, MTU 4200"
PORT = 5201
ALGORITHMS = ["cubic", "bbr"]
OFFLOADS = ("tso", "gso", "gro", "sg", "tx", "rx")


class VethPair:
    """End 0 sends, and end 1 has `address`."""

    def __init__(self, pids: tuple[int, int], address: str) -> None:
        self.pids = pids
        self.address = address

    def on(self, end: int, command: list[str]) -> list[str]:
        return [*inside(self.pids[end]), *command]

    def exchange(self, server: list[str], client: list[str]) -> str:
        with started(self.on(1, server)) as process:
            wait_for_listener(process, PORT)
            output = run(self.on(0, client))
            output_of(process)
        return output

    def bandwidth(self, algorithm: str, seconds: int) -> float:
        """One stream's Gb/s, once it has had a second to start."""
        common = ["iperf3", "-p", str(PORT)]
        client = ["-c", self.address, "-C", algorithm, "--json", "-l", "1M", "-t", str(seconds)]
        report = self.exchange([*common, "--server", "--one-off"],
                               [*common, *client, "--omit", "1"])
        return float(json.loads(report)["end"]["sum_received"]["bits_per_second"]) / 1e9

    def small(self, what: str, seconds: float) -> float:
        """The figure of perf/micro/tcp, with each end on a core of its own."""
        command = [micro.program("tcp"), what, self.address, str(PORT)]
        return float(self.exchange([*micro.on_own_core(1), *command, "0"],
                                   [*micro.on_own_core(0), *command, str(round(1000 * seconds))]))


def algorithms() -> list[str]:
    """CUBIC and BBR. A target that is met against only one of them would mean nothing."""
    loaded = Path("/proc/sys/net/ipv4/tcp_available_congestion_control").read_text().split()
    if missing := [name for name in ALGORITHMS if name not in loaded]:
        raise Failure(f"this kernel lacks TCP's {missing[0]}; as root: modprobe tcp_{missing[0]}")
    return ALGORITHMS


def inside(pid: int) -> list[str]:
    path = f"PATH={os.environ['PATH']}:/usr/sbin:/sbin"
    return ["nsenter", "-t", str(pid), "--user", "--net", "--preserve-credentials", "env", path]


@contextlib.contextmanager
def namespace(beside: int | None = None) -> Iterator[int]:
    """A new network namespace, in the user namespace of another or in a new one."""
    unshare = ["unshare", "--map-root-user"] if beside is None else [*inside(beside), "unshare"]
    with started([*unshare, "--net", "setpriv", "--pdeathsig", "KILL", "sleep", "inf"]) as holder:
        wait_until(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n", holder)
        yield holder.pid


def join(addresses: dict[int, str], name: str, offloads: bool = False) -> None:
    """Puts a veth pair between two namespaces."""
    first, second = addresses
    run([*inside(first), "ip", "link", "add", name, "type", "veth",
         "peer", "name", name, "netns", str(second)])
    for pid, address in addresses.items():
        run([*inside(pid), "ip", "address", "add", address, "dev", name])
        run([*inside(pid), "ip", "link", "set", name, "mtu", "4200", "up"])
        if not offloads:
            switches = [word for offload in OFFLOADS for word in (offload, "off")]
            run([*inside(pid), "ethtool", "-K", name, *switches])


@contextlib.contextmanager
def veth_pair(offloads: bool = False) -> Iterator[VethPair]:
    with namespace() as first, namespace(first) as second:
        join({first: "192.0.2.1/24", second: "192.0.2.2/24"}, "wire", offloads)
        yield VethPair((first, second), "192.0.2.2")
