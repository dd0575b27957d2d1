"""Debian's perftest between two nodes of a lab."""

import contextlib
import json
import os
import socket
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .processes import Failure, output_of, run, started, wait_for_listener

BRAID = str(Path(__file__).resolve().parents[2] / "build/apps/braid")
WIRE = "DPDK vhost and virtio rings"


@dataclass
class Transfer:
    gbps: float
    loss_seen: float  # Of the frames that reached the receiver's port.
    resent: float  # Of the data packets sent.


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Lab:
    def __init__(self, directory: str) -> None:
        self.prefix = ["env", f"BRAID_LAB={directory}", BRAID, "lab"]

    def on(self, node: int, command: list[str]) -> list[str]:
        return [*self.prefix, "exec", str(node), "--", *command]

    def counters(self, node: int) -> dict[str, int]:
        status = json.loads(run(self.on(node, ["braid", "status", "--json"])))
        return dict(status["devices"][0]["counters"])

    def perftest(self, command: list[str], loss_percent: float) -> list[float]:
        """Runs it from node 1 to node 0, and returns its row of results."""
        run([*self.prefix, "set", "--loss", str(loss_percent)])
        port = free_port()
        command = [*command, "-F", "-p", str(port)]
        with started(self.on(0, command)) as server:
            wait_for_listener(server, port)
            lines = run(self.on(1, [*command, "127.0.0.1"])).splitlines()
            output_of(server)
        rows = [line.split() for line in lines if line.strip()[:1].isdigit()]
        if not rows:
            raise Failure(f"{command[0]} printed no result")
        return [float(field) for field in rows[-1]]

    def write_bandwidth(self, loss_percent: float, seconds: int) -> Transfer:
        before = [self.counters(node) for node in (0, 1)]
        command = ["ib_write_bw", "-s", "1048576", "-D", str(seconds), "--report_gbits"]
        gbps = self.perftest(command, loss_percent)[3]
        if gbps <= 0:
            raise Failure("ib_write_bw moved nothing")
        receiver, sender = (
            {name: value - before[node][name] for name, value in self.counters(node).items()}
            for node in (0, 1)
        )
        return Transfer(
            gbps,
            receiver["injected_losses"] / receiver["rx_frames"],
            sender["tx_retransmits"] / sender["tx_data_packets"],
        )

    def write_latency_us(self) -> float:
        """The median of half a round trip, which perftest calls typical."""
        return self.perftest(["ib_write_lat", "-n", "10000"], 0)[4]

    def plane_return_ms(self) -> float:
        """Black-holes plane 1 for two seconds under ib_write_bw, and times its return to use."""

        def sent() -> int:
            status = json.loads(run(self.on(1, ["braid", "status", "--json"])))
            return int(status["devices"][0]["ports"][1]["counters"]["tx_frame_bytes"])

        def wait_for_traffic() -> None:
            enough = sent() + 4_000_000
            while sent() < enough:
                if transfer.done():
                    transfer.result()
                    raise Failure("plane 1 carried nothing")

        with ThreadPoolExecutor() as background:
            transfer = background.submit(self.perftest, ["ib_write_bw", "-D", "6"], 0)
            wait_for_traffic()
            run([*self.prefix, "set", "--plane", "1", "--loss", "100"])
            time.sleep(2)
            began = time.monotonic()
            run([*self.prefix, "set", "--plane", "1", "--loss", "0"])
            wait_for_traffic()
            elapsed = time.monotonic() - began
            transfer.result()
        return 1000 * elapsed


@contextlib.contextmanager
def running_lab(*options: str) -> Iterator[Lab]:
    # Not $TMPDIR, which may be too long for a socket's path.
    with tempfile.TemporaryDirectory(prefix="braid-bench-", dir="/tmp") as directory:
        lab = Lab(f"{directory}/lab")
        try:
            run([*lab.prefix, "up", "--exit-with", str(os.getpid()), *options])
            yield lab
        finally:
            run([*lab.prefix, "down"])
