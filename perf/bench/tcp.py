"""Kernel TCP in network namespaces, which need no privilege."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from . import micro, slices
from .build import Build
from .processes import run, started, wait_for_listener, wait_until
from .rows import Take

WIRE = "veth, MTU 4200"
ALGORITHMS = ["cubic", "bbr"]  # A target that is met against only one would mean nothing.
OFFLOADS = ("tso", "gso", "gro", "sg", "tx", "rx")
LOSS_RULES = """
flush ruleset
table ip wire {{
  chain lossy {{
    type filter hook {hook} priority 0
    counter
    numgen random mod 10000 < {per_myriad} counter drop
  }}
}}
"""


@dataclass
class VethPair:
    """Two namespaces, by their holders' pids. End 0 sends, and end 1 has `address`."""

    pids: tuple[int, int]
    address: str
    ports: Iterator[int] = field(default_factory=lambda: count(5201))

    def on(self, end: int, command: list[str]) -> list[str]:
        return [*inside(self.pids[end]), *command]

    def ends(self, build: Build, stack: ExitStack, what: str, algorithm: str,
             cpus: micro.CpuPair | None) -> slices.Ends:
        """Those of perf/micro/tcp. Without `cpus`, the scheduler places them."""
        port = next(self.ports)

        def command(end: int, role: str) -> list[str]:
            return self.on(end, [*micro.on_cpus([cpus[end]] if cpus else []), build.micro("tcp"),
                                 what, self.address, str(port), role])

        server = slices.start(stack, command(1, "server"))
        wait_for_listener(server, port)
        return slices.Ends(slices.start(stack, command(0, algorithm)), server)

    def measure(self, build: Build, stack: ExitStack, what: str, algorithm: str = "cubic") -> Take:
        """The figure of perf/micro/tcp. For short messages, each end has a core of its own."""
        cpus = None if what == "stream" else micro.first_cpus()
        return slices.together([self.ends(build, stack, what, algorithm, cpus)])


def search_path() -> str:
    """An ordinary user's PATH may lack the directories of ip and nft."""
    return f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"


def inside(pid: int) -> list[str]:
    return ["nsenter", "-t", str(pid), "--user", "--net", "--preserve-credentials",
            "env", f"PATH={search_path()}"]


@contextmanager
def namespace(beside: int | None = None) -> Iterator[int]:
    """A new network namespace, in the user namespace of another or in a new one."""
    unshare = ["unshare", "--map-root-user"] if beside is None else [*inside(beside), "unshare"]
    with started([*unshare, "--net", "setpriv", "--pdeathsig", "KILL", "sleep", "inf"]) as holder:
        wait_until(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n", holder)
        # Or TCP would take each rest between two slices as a reason to start slowly.
        run([*inside(holder.pid), "sysctl", "net.ipv4.tcp_slow_start_after_idle=0"])
        yield holder.pid


def loopback(stack: ExitStack, algorithm: str) -> int:
    """A namespace that has only its loopback, on which TCP uses that congestion control."""
    host = stack.enter_context(namespace())
    run([*inside(host), "ip", "link", "set", "lo", "up"])
    run([*inside(host), "ip", "route", "replace", "table", "local", "local", "127.0.0.1",
         "dev", "lo", "congctl", algorithm])
    return host


def loopback_bytes(pid: int) -> int:
    """What the loopback of that namespace has carried, headers included."""
    return int(Path(f"/proc/{pid}/net/dev").read_text().split("lo:")[1].split()[0])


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


def veth_pair(stack: ExitStack, offloads: bool = False) -> VethPair:
    first = stack.enter_context(namespace())
    second = stack.enter_context(namespace(first))
    join({first: "192.0.2.1/24", second: "192.0.2.2/24"}, "wire", offloads)
    return VethPair((first, second), "192.0.2.2")


def set_loss(pid: int, hook: str, percent: float) -> None:
    run([*inside(pid), "nft", LOSS_RULES.format(hook=hook, per_myriad=round(100 * percent))])


def loss_seen_percent(pid: int) -> float:
    """By nftables' own counters, since the loss was set."""
    listing = json.loads(run([*inside(pid), "nft", "--json", "list", "ruleset"]))["nftables"]
    offered, dropped = (
        part["counter"]["packets"]
        for item in listing if "rule" in item
        for part in item["rule"]["expr"] if "counter" in part
    )
    return float(100 * dropped / offered)
