"""Two hosts and a router that drops packets, in namespaces. TCP and Braid cross the same links."""

import contextlib
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from . import tcp
from .lab import BRAID, Nodes
from .processes import BUILD, run, started, wait_until

WIRE = "veth, MTU 4200, offloads off, through a router that drops with nftables"
RULES = """
flush ruleset
table ip wire {{
  chain forward {{
    type filter hook forward priority 0
    counter
    numgen random mod 10000 < {per_myriad} counter drop
  }}
}}
"""


class KernelWire(Nodes):
    def __init__(self, directory: Path, router: int, hosts: tuple[int, int]) -> None:
        self.directory = directory
        self.router = tcp.inside(router)
        self.pair = tcp.VethPair(hosts, "192.0.2.5")
        run([*self.router, "ip", "link", "set", "lo", "up"])
        run([*self.router, "sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward"])
        for node, host in enumerate(hosts):
            gateway = f"192.0.2.{4 * node + 2}"
            tcp.join({host: f"{self.address(node)}/30", router: f"{gateway}/30"}, f"wire{node}")
            run([*tcp.inside(host), "ip", "route", "add", "default", "via", gateway])

    def address(self, node: int) -> str:
        return f"192.0.2.{4 * node + 1}"

    def socket(self, node: int) -> str:
        return str(self.directory / f"{node}.sock")

    def on(self, node: int, command: list[str]) -> list[str]:
        """Programs meet on the router's loopback, where nothing is dropped."""
        return [*self.router, f"BRAID_SOCKET={self.socket(node)}", BRAID, "run", "--", *command]

    @contextlib.contextmanager
    def daemon(self, node: int) -> Iterator[None]:
        port = {"driver": "udp", "address": self.address(node)}
        config = self.directory / f"{node}.yaml"
        config.write_text(json.dumps(
            {"socket": self.socket(node), "devices": [{"name": "braid0", "ports": [port]}]}))
        command = [str(BUILD / "apps/braidd"), "--config", str(config)]
        with started(self.pair.on(node, command)) as process:
            wait_until(Path(self.socket(node)).exists, process)
            yield

    def under_loss(self, percent: float, measure: Callable[[], float]) -> float:
        run([*self.router, "nft", RULES.format(per_myriad=round(100 * percent))])
        return measure()

    def loss_seen_percent(self) -> float:
        """By the router's own counters, in the last measurement."""
        listing = json.loads(run([*self.router, "nft", "--json", "list", "ruleset"]))["nftables"]
        offered, dropped = (
            part["counter"]["packets"]
            for item in listing if "rule" in item
            for part in item["rule"]["expr"] if "counter" in part
        )
        return float(100 * dropped / offered)


@contextlib.contextmanager
def running() -> Iterator[KernelWire]:
    with (tempfile.TemporaryDirectory(prefix="braid-bench-", dir="/tmp") as directory,
          tcp.namespace() as router, tcp.namespace(router) as first,
          tcp.namespace(router) as second):
        wire = KernelWire(Path(directory), router, (first, second))
        with wire.daemon(0), wire.daemon(1):
            yield wire
