"""Debian's perftest between two nodes of a lab."""

import contextlib
import json
import os
import socket
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .processes import BUILD, Failure, output_of, run, started, wait_for_listener

BRAID = str(BUILD / "apps/braid")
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


@contextlib.contextmanager
def shared_file() -> Iterator[str]:
    """A path to memory that perftest can map."""
    with tempfile.NamedTemporaryFile(prefix="braid-bench-", dir="/dev/shm") as file:
        file.truncate(4 << 20)
        yield file.name


class Nodes(ABC):
    """Two daemons, however they are joined."""

    @abstractmethod
    def on(self, node: int, command: list[str]) -> list[str]:
        """The command that runs a program as a client of that node."""

    def perftest(self, command: list[str], client: int = 1, shared: bool = False) -> list[float]:
        """Returns the client's row of results."""
        port = free_port()
        with contextlib.ExitStack() as stack:
            def end(node: int) -> list[str]:
                memory = [f"--mmap={stack.enter_context(shared_file())}"] if shared else []
                return self.on(node, [*command, *memory, "-F", "-p", str(port)])

            server = stack.enter_context(started(end(1 - client)))
            wait_for_listener(server, port)
            lines = run([*end(client), "127.0.0.1"]).splitlines()
            output_of(server)
        rows = [line.split() for line in lines if line.strip()[:1].isdigit()]
        if not rows:
            raise Failure(f"{command[0]} printed no result")
        return [float(field) for field in rows[-1]]

    def bandwidth(self, program: str, seconds: int, shared: bool = False, source: int = 1,
                  gbps: int = 32) -> float:
        """Moves as many 1 MiB messages as `gbps` would in that time, and returns the Gb/s."""
        count = seconds * gbps * 120
        command = [program, "-s", "1048576", "-n", str(count), "--noPeak", "--report_gbits"]
        client = 1 - source if program == "ib_read_bw" else source
        return self.perftest(command, client, shared)[3]

    def message_rate(self, seconds: int) -> float:
        """Millions of 64-byte writes a second."""
        lists = ["--post_list=64", "--cq-mod=64", "--tx-depth=1024"]
        count = seconds * 64 * 50_000
        return self.perftest(["ib_write_bw", "-s", "64", "-n", str(count), "--noPeak", *lists])[4]

    def write_latency_us(self) -> float:
        """The median of half a round trip, which perftest calls typical."""
        return self.perftest(["ib_write_lat", "-s", "64", "-n", "10000"])[4]


class Lab(Nodes):
    def __init__(self, directory: str) -> None:
        self.prefix = ["env", f"BRAID_LAB={directory}", BRAID, "lab"]

    def on(self, node: int, command: list[str]) -> list[str]:
        return [*self.prefix, "exec", str(node), "--", *command]

    def socket(self, node: int) -> str:
        return run(self.on(node, ["printenv", "BRAID_SOCKET"])).strip()

    def counters(self, node: int) -> dict[str, int]:
        status = json.loads(run(self.on(node, ["braid", "status", "--json"])))
        return dict(status["devices"][0]["counters"])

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

    def transfer(self, loss_percent: float, seconds: int, delay_us: int = 0) -> Transfer:
        self.set_faults("--loss", str(loss_percent), "--delay", f"{delay_us}us")
        before = [self.counters(node) for node in (0, 1)]
        gbps = self.bandwidth("ib_write_bw", seconds)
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
            status = json.loads(run(self.on(1, ["braid", "status", "--json"])))
            return int(status["devices"][0]["ports"][1]["counters"]["tx_frame_bytes"])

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
def running_lab(*options: str, profile: str = "default") -> Iterator[Lab]:
    # Not $TMPDIR, which may be too long for a socket's path.
    with tempfile.TemporaryDirectory(prefix="braid-bench-", dir="/tmp") as directory:
        lab = Lab(f"{directory}/lab")
        settings = Path(directory, "settings.yaml")
        settings.write_text(f"profiles: [{{name: default, base: {profile}}}]")
        try:
            run([*lab.prefix, "up", "--exit-with", str(os.getpid()), "--settings", str(settings),
                 *options])
            yield lab
        finally:
            run([*lab.prefix, "down"])
