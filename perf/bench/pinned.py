"""Two daemons on the lab's vhost wire, whose workers spin on cores of their own."""

import json
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from . import micro
from .build import Build
from .lab import Nodes
from .processes import Process, run, scratch_directory, wait_until
from .rows import Take

# Workers divide the port's rate into the hints that cap their senders' windows. The wire has no
# rate of its own, so each worker gets the one that a lone worker has by default.
GBPS_A_WORKER = 100


class PinnedNodes(Nodes):
    """The daemons are stopped whenever they are not in use, so that they leave their cores free."""

    def __init__(self, build: Build, stack: ExitStack, pairs: Sequence[micro.CpuPair]) -> None:
        """`pairs` has the CPUs of each node's first worker, then of each one's second, and so on.

        A daemon refuses two workers on one CPU, so if a node's CPUs repeat, they are not pinned.
        """
        super().__init__(build, stack.enter_context(scratch_directory()))
        self.users = 0  # How many `running` blocks are open.
        self.processes: list[Process] = []
        with self.running():
            for node in (0, 1):
                device = self.device_keys(node, [pair[node] for pair in pairs])
                self.processes.append(self.start_daemon(node, stack, device, idle="spin"))
            for node, daemon in enumerate(self.processes):
                wait_until(lambda: bool(self.device(node)["ports"][0]["link_up"]), daemon)

    def device_keys(self, node: int, cpus: list[int]) -> dict[str, Any]:
        wire = run([self.build.micro("wire"), "port", str(self.directory / "vhost"), str(node)])
        port = {**json.loads(wire), "rate": f"{GBPS_A_WORKER * len(cpus)}G"}
        pinning = {"cpus": cpus} if len(set(cpus)) == len(cpus) else {}
        return {"workers": len(cpus), "ports": [port], **pinning}

    @contextmanager
    def running(self) -> Iterator[None]:
        self.users += 1
        for daemon in self.processes:
            daemon.send_signal(signal.SIGCONT)
        try:
            yield
        finally:
            self.users -= 1
            if self.users == 0:
                for daemon in self.processes:
                    daemon.send_signal(signal.SIGSTOP)

    def device(self, node: int) -> Any:
        with self.running():
            return super().device(node)

    def stream(self, stack: ExitStack, cpus: Sequence[int], *options: str) -> Take:
        """As micro.stream, with the program and its copiers on those CPUs."""
        with self.running():
            gbps = micro.stream(self, stack, *options, cpus=cpus)

        def take(milliseconds: int) -> float:
            with self.running():
                return gbps(milliseconds)

        return take
