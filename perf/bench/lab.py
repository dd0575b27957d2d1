"""Two daemons, and Debian's perftest between the nodes of a lab."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .build import Build
from .processes import (Failure, Process, output_of, run, scratch_directory, started,
                        wait_for_listener, wait_until)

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


class Nodes:
    """Daemons with their sockets in one directory, however they are joined."""

    def __init__(self, build: Build, directory: Path) -> None:
        self.build = build
        self.directory = directory

    def socket(self, node: int) -> str:
        return str(self.directory / f"node{node}.sock")

    def start_daemon(self, node: int, stack: contextlib.ExitStack, device: dict[str, Any],
                     prefix: Sequence[str] = (), **settings: str) -> Process:
        """Without a lab. `device` has the keys of its one device, and `settings` its own."""
        config = self.directory / f"node{node}.yaml"
        config.write_text(json.dumps(
            {"socket": self.socket(node), "devices": [{"name": "braid0", **device}], **settings}))
        daemon = stack.enter_context(started([
            *prefix, "env", "--unset=LD_LIBRARY_PATH", f"RUNTIME_DIRECTORY={self.directory}",
            self.build.program("apps/braidd"), "--config", str(config)]))
        wait_until(lambda: self.answers(node), daemon)
        return daemon

    def device(self, node: int) -> Any:
        """The first in `braid status --json`."""
        status = run(["env", f"BRAID_SOCKET={self.socket(node)}", self.build.program("apps/braid"),
                      "status", "--json"])
        return json.loads(status)["devices"][0]

    def answers(self, node: int) -> bool:
        """A daemon makes its socket first, and answers only once its ports have started."""
        try:
            return bool(self.device(node))
        except Failure:
            return False

    def counters(self, node: int) -> dict[str, int]:
        return dict(self.device(node)["counters"])


class Lab(Nodes):
    def __init__(self, build: Build, directory: Path) -> None:
        super().__init__(build, directory)
        self.prefix = ["env", f"BRAID_LAB={directory}", build.program("apps/braid"), "lab"]

    def on(self, node: int, command: list[str]) -> list[str]:
        """The command that runs a program as a job on that node."""
        return [*self.build.as_job, *self.prefix, "exec", str(node), "--", *command]

    def perftest(self, command: list[str], files: Path | None = None) -> list[float]:
        """Returns the row of results of the client, which is on node 1.

        Each node's memory is the file of its number in `files`, or else comes from malloc.
        """
        port = free_port()

        def end(node: int) -> list[str]:
            memory = [f"--mmap={files}/{node}"] if files else []
            return self.on(node, [*command, *memory, "-F", "-p", str(port)])

        with started(end(0)) as server:
            wait_for_listener(server, port)
            lines = run([*end(1), "127.0.0.1"]).splitlines()
            output_of(server)
        rows = [line.split() for line in lines if line.strip()[:1].isdigit()]
        if not rows:
            raise Failure(f"{command[0]} printed no result")
        return [float(field) for field in rows[-1]]

    def write_latency_us(self, milliseconds: int) -> float:
        """The median of half a round trip, which perftest calls typical."""
        return self.perftest(["ib_write_lat", "-s", "64", "-n", str(15 * milliseconds)])[4]

    def write_gbps(self, message_bytes: int, files: Path | None, milliseconds: int) -> float:
        """Has ib_write_bw move as many messages as 64 Gb/s would in that time, and five or more."""
        count = max(5, milliseconds * 8_000_000 // message_bytes)
        return self.perftest(["ib_write_bw", "-s", str(message_bytes), "-n", str(count),
                              "--noPeak", "--report_gbits"], files)[3]

    def daemons(self) -> list[Path]:
        return [Path("/proc", run([*self.prefix, "pid", str(node)]).strip()) for node in (0, 1)]

    def heap_bytes(self) -> list[int]:
        """Each daemon's private memory. The queues, which it shares with programs, are not."""
        fields = [(daemon / "status").read_text().split() for daemon in self.daemons()]
        return [1024 * int(each[each.index("RssAnon:") + 1]) for each in fields]

    def cpu_seconds(self) -> list[float]:
        """How long each daemon's threads have run."""
        return [
            sum(int(path.read_text().split()[0]) for path in daemon.glob("task/*/schedstat")) / 1e9
            for daemon in self.daemons()
        ]

    def set_faults(self, *options: str) -> None:
        run([*self.prefix, "set", *options])

    def transfer(self, loss_percent: float, seconds: int) -> Transfer:
        """Has ib_write_bw move as many 1 MiB messages as 32 Gb/s would in that time."""
        self.set_faults("--loss", str(loss_percent))
        before = [self.counters(node) for node in (0, 1)]
        gbps = self.perftest(["ib_write_bw", "-s", "1048576", "-n", str(seconds * 32 * 120),
                              "--noPeak", "--report_gbits"])[3]
        receiver, sender = (
            {name: value - before[node][name] for name, value in self.counters(node).items()}
            for node in (0, 1)
        )
        return Transfer(
            gbps,
            receiver["injected_losses"] / receiver["rx_frames"],
            sender["tx_retransmits"] / sender["tx_data_packets"],
        )

    def plane_return_ms(self) -> float:
        """Black-holes plane 1 for a second under ib_write_bw, and times its return to use."""

        def sent() -> int:
            return int(self.device(1)["ports"][1]["counters"]["tx_frame_bytes"])

        def wait_for_traffic() -> None:
            enough = sent() + 4_000_000
            while sent() < enough:
                if transfer.done():
                    transfer.result()
                    raise Failure("plane 1 carried nothing")

        with ThreadPoolExecutor() as background:
            transfer = background.submit(self.perftest, ["ib_write_bw", "-D", "4"])
            wait_for_traffic()
            self.set_faults("--plane", "1", "--loss", "100")
            time.sleep(1)
            began = time.monotonic()
            self.set_faults("--plane", "1", "--loss", "0")
            wait_for_traffic()
            elapsed = time.monotonic() - began
            transfer.result()
        return 1000 * elapsed


@contextlib.contextmanager
def shareable_files(message_bytes: int) -> Iterator[Path]:
    """Memory for Lab.perftest that the daemons can map. perftest takes twice a message's size."""
    with scratch_directory("/dev/shm") as directory:
        for node in (0, 1):
            with open(directory / str(node), "wb") as file:
                os.posix_fallocate(file.fileno(), 0, 2 * message_bytes)
                os.fchmod(file.fileno(), 0o666)
        yield directory


@contextlib.contextmanager
def running_lab(build: Build, *options: str, profile: str = "default") -> Iterator[Lab]:
    with scratch_directory() as directory:
        lab = Lab(build, directory / "lab")
        lab.directory.mkdir()  # The lab would keep other users out of one that it made.
        settings = directory / "settings.yaml"
        settings.write_text(f"profiles: [{{name: default, base: {profile}}}]")
        try:
            run([*lab.prefix, "up", "--exit-with", str(os.getpid()), "--settings", str(settings),
                 *options])
            yield lab
        finally:
            run([*lab.prefix, "down"])
