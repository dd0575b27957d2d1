"""Two hosts and a router that drops packets, in namespaces. TCP and Braid cross the same links."""

from contextlib import ExitStack

from . import tcp
from .build import Build
from .lab import Nodes
from .processes import run, scratch_directory
from .rows import Take

WIRE = "veth, MTU 4200, offloads off, through a router that drops with nftables"


class KernelWire(Nodes):
    def __init__(self, build: Build, stack: ExitStack, loss_percent: float) -> None:
        super().__init__(build, stack.enter_context(scratch_directory()))
        self.router = stack.enter_context(tcp.namespace())
        first, second = (stack.enter_context(tcp.namespace(self.router)) for _ in range(2))
        self.pair = tcp.VethPair((first, second), self.address(1))
        run([*tcp.inside(self.router), "sysctl", "net.ipv4.ip_forward=1"])
        tcp.set_loss(self.router, "forward", loss_percent)
        self.loss_percent = loss_percent
        for node, host in enumerate(self.pair.pids):
            gateway = f"192.0.2.{4 * node + 2}"
            addresses = {host: f"{self.address(node)}/30", self.router: f"{gateway}/30"}
            tcp.join(addresses, f"wire{node}")
            run([*tcp.inside(host), "ip", "route", "add", "default", "via", gateway])
            port = {"driver": "udp", "address": self.address(node)}
            self.start_daemon(node, stack, {"ports": [port]}, tcp.inside(host))

    def address(self, node: int) -> str:
        return f"192.0.2.{4 * node + 1}"

    def loss_seen_by(self, take: Take) -> Take:
        def percent(milliseconds: int) -> float:
            tcp.set_loss(self.router, "forward", self.loss_percent)  # It clears the counters.
            take(milliseconds)
            return tcp.loss_seen_percent(self.router)

        return percent
