"""Kernel TCP on a veth pair between two network namespaces, which need no privilege."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from .processes import output_of, run, started, wait_for_listener, wait_until

WIRE = "veth, MTU 4200, offloads off"
ADDRESSES = ("192.0.2.1", "192.0.2.2")
PORT = 5201
OFFLOADS = ("tso", "gso", "gro", "sg", "tx", "rx")


class VethPair:
    def __init__(self, pids: tuple[int, int]) -> None:
        self.pids = pids
        link = ["ip", "link", "add", "wire", "type", "veth"]
        run(self.on(0, [*link, "peer", "name", "wire", "netns", str(pids[1])]))
        for end, address in enumerate(ADDRESSES):
            run(self.on(end, ["ip", "address", "add", f"{address}/24", "dev", "wire"]))
            run(self.on(end, ["ip", "link", "set", "wire", "mtu", "4200", "up"]))
            switches = [word for offload in OFFLOADS for word in (offload, "off")]
            run(self.on(end, ["ethtool", "-K", "wire", *switches]))

    def on(self, end: int, command: list[str]) -> list[str]:
        return [*inside(self.pids[end]), *command]

    def bandwidth(self, algorithm: str, seconds: int) -> float:
        """One stream's Gb/s."""
        with started(self.on(0, ["iperf3", "--server", "--one-off", "-p", str(PORT)])) as server:
            wait_for_listener(server, PORT)
            client = ["iperf3", "-c", ADDRESSES[0], "-p", str(PORT), "-C", algorithm, "--json"]
            end = json.loads(run(self.on(1, [*client, "-l", "1M", "-t", str(seconds)])))["end"]
            output_of(server)
        return float(end["sum_received"]["bits_per_second"]) / 1e9


def algorithms() -> list[str]:
    """CUBIC and BBR, or as many of them as this kernel has loaded."""
    loaded = Path("/proc/sys/net/ipv4/tcp_available_congestion_control").read_text().split()
    return [name for name in ("cubic", "bbr") if name in loaded] or loaded[:1]


def inside(pid: int) -> list[str]:
    path = f"PATH={os.environ['PATH']}:/usr/sbin:/sbin"
    return ["nsenter", "-t", str(pid), "--user", "--net", "--preserve-credentials", "env", path]


@contextlib.contextmanager
def namespace(unshare: list[str]) -> Iterator[int]:
    with started([*unshare, "--net", "setpriv", "--pdeathsig", "KILL", "sleep", "inf"]) as holder:
        wait_until(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n", holder)
        yield holder.pid


@contextlib.contextmanager
def veth_pair() -> Iterator[VethPair]:
    with namespace(["unshare", "--map-root-user"]) as first:
        with namespace([*inside(first), "unshare"]) as second:
            yield VethPair((first, second))
