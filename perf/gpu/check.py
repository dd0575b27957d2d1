"""For a host with a GPU: checks NCCL's collectives and DistributedDataParallel between the two
nodes of a lab, and prints their bus bandwidth beside that of NCCL's sockets. It needs nvcc on PATH,
and NCCL in $NCCL_HOME, in PyTorch's packages or in /usr."""

# It runs on the GPU host's Python, which may be 3.8.
from __future__ import annotations

import argparse
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PATIENCE_SECONDS = 300
AS_NOBODY = ["setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups"]

# Of two ranks in one process, neither may load a kernel or connect while the other's kernel waits.
JOB_SETTINGS = ["NCCL_SOCKET_IFNAME=lo", "CUDA_MODULE_LOADING=EAGER", "NCCL_RUNTIME_CONNECT=0",
                "CUDA_DEVICE_MAX_CONNECTIONS=32"]


class Failure(Exception):
    pass


@dataclass(frozen=True)
class Case:
    """A way to run the job. With no devices, it is NCCL's sockets on loopback."""

    devices: int = 0
    workers: int = 1
    loss: float = 0
    own_protocols: bool = False

    def __str__(self) -> str:
        if self.devices == 0:
            return "NCCL_NET=Socket, on loopback"
        return (f"Braid, devices: {self.devices}, workers: {self.workers}, loss: {self.loss:g}%"
                + (", BRAID_NCCL_LL=1" if self.own_protocols else ""))


def run(command: list[str]) -> str:
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    if result.returncode != 0:
        raise Failure(result.stderr.strip() or f"{command} ended with {result.returncode}")
    return result.stdout


def find_nccl() -> tuple[Path, Path]:
    """The directory of nccl.h, and the library."""
    named = os.environ.get("NCCL_HOME")
    homes = [Path(named)] if named else [*(Path(each, "nvidia/nccl") for each in sys.path),
                                         Path("/usr/local/cuda"), Path("/usr")]
    for home in homes:
        libraries = [*home.glob("lib*/libnccl.so.2"), *home.glob("lib/*/libnccl.so.2")]
        if libraries and (home / "include/nccl.h").exists():
            return home / "include", libraries[0]
    raise Failure("NCCL_HOME must name a directory with include/nccl.h and lib/libnccl.so.2")


class Check:
    def __init__(self, braid: str, work: Path) -> None:
        self.braid = braid
        self.work = work
        self.lab = ["env", f"BRAID_LAB={work / 'lab'}", braid, "lab"]
        self.as_job = ["env", f"HOME={work}", *AS_NOBODY] if os.geteuid() == 0 else []
        self.program = str(work / "collectives")
        self.bytes_by_route: Counter[str] = Counter()

        if not shutil.which("nvcc"):
            raise Failure("nvcc is not on PATH")
        headers, library = find_nccl()
        run(["nvcc", "-O2", "-std=c++17", f"-I{headers}", "-o", self.program,
             str(HERE / "collectives.cu"), "-ldl", "-lpthread"])
        for needed in (braid, str(library), sys.executable):  # By the job's user.
            run([*self.as_job, "head", "-c", "0", needed])
        self.gpus = int(run([*self.as_job, self.program, "-"]))
        self.libraries = [str(library), shutil.copy(library, str(work / "libnccl-copy.so"))]

    def socket(self, node: int) -> str:
        return str(self.work / f"lab/node{node}.sock")

    def devices(self) -> Any:
        """Node 0's status."""
        return json.loads(run(["env", f"BRAID_SOCKET={self.socket(0)}", self.braid, "status",
                               "--json"]))["devices"]

    @contextmanager
    def network(self, case: Case) -> Iterator[None]:
        if case.devices == 0:
            yield
            return
        (self.work / "lab").mkdir()  # The lab would keep other users out of one that it made.
        try:
            run([*self.lab, "up", f"--devices={case.devices}", f"--workers={case.workers}",
                 f"--exit-with={os.getpid()}"])
            run([*self.lab, "set", f"--loss={case.loss}"])
            yield
        finally:
            run([*self.lab, "down"])

    def on(self, node: int, case: Case, command: list[str]) -> list[str]:
        job = [*self.as_job, "env", *JOB_SETTINGS]
        if case.devices == 0:
            return [*job, "NCCL_NET=Socket", f"NCCL_HOSTID=node{node}", *command]
        return [*job, f"BRAID_NCCL_LL={int(case.own_protocols)}",
                *self.lab, "exec", str(node), "--", *command]

    def note_routes(self) -> None:
        """A client's counts go with it, so they are read while it runs."""
        counts: Counter[str] = Counter()
        for device in self.devices():
            for client in device["clients"]:
                counts.update(client["route_bytes"])
        self.bytes_by_route |= counts

    def run_job(self, case: Case, commands: Callable[[str], list[list[str]]]) -> str:
        """Runs a command on each node, given a file to meet at, and returns their output."""
        with ExitStack() as stack:
            stack.enter_context(self.network(case))
            meeting = self.work / "meeting"
            meeting.unlink(missing_ok=True)
            output = stack.enter_context(tempfile.TemporaryFile("w+"))
            ranks = [stack.enter_context(subprocess.Popen(self.on(node, case, each), stdout=output))
                     for node, each in enumerate(commands(str(meeting)))]
            for rank in ranks:
                stack.callback(rank.kill)
            self.bytes_by_route.clear()
            deadline = time.monotonic() + PATIENCE_SECONDS
            while (statuses := {rank.poll() for rank in ranks}) != {0}:
                if statuses - {0, None}:
                    raise Failure("a rank failed")
                if time.monotonic() > deadline:
                    raise Failure(f"it did not end in {PATIENCE_SECONDS} s")
                if case.devices > 0:
                    self.note_routes()
                time.sleep(0.25)
            if case.devices > 0:
                received = [each["counters"]["rx_payload_bytes"] for each in self.devices()]
                print(f"  Node 0's devices received {received} bytes", flush=True)
                if sum(received) < 64 << 20:
                    raise Failure("NCCL took another way than Braid")
            output.seek(0)
            printed = output.read()
        return printed

    def collectives(self, case: Case) -> dict[str, float]:
        """The bus bandwidth of each collective and size."""
        ranks = [[str(rank), self.libraries[rank], self.socket(rank)] for rank in (0, 1)]
        processes = ranks if self.gpus > 1 else [ranks[0] + ranks[1]]
        output = self.run_job(case, lambda file: [[self.program, file, *each]
                                                  for each in processes])
        rows = (line.split() for line in output.splitlines()
                if line.startswith(("all-", "reduce-")))  # NCCL may print lines of its own.
        return {f"{name:<15}{size:>10}": float(gbps) for name, size, gbps in rows}

    def fast_share(self) -> float:
        """Of the last job's bytes on node 0."""
        return self.bytes_by_route["mapped"] / max(1, sum(self.bytes_by_route.values()))

    def training(self, case: Case) -> None:
        self.run_job(case, lambda file: [[sys.executable, str(HERE / "train.py"), str(rank), file]
                                         for rank in (0, 1)])


def print_table(columns: dict[Case, dict[str, float]]) -> None:
    print("\nBus bandwidth in Gb/s; every result was checked")
    for number, case in enumerate(columns):
        print(f"  {number}: {case}")
    print(f"{'bytes':>25}" + "".join(f"{number:>9}" for number in range(len(columns))))
    for row in next(iter(columns.values()), {}):
        print(row + "".join(f"{column[row]:9.3g}" for column in columns.values()))


def run_cases(check: Check, loss: float) -> bool:
    """Goes on after a case that fails, since a GPU host's time is short."""
    losses = sorted({0, loss})
    cases = [Case(),
             *(Case(devices, workers, each)
               for devices in (1, 2) for workers in (1, 4) for each in losses),
             *(Case(1, 1, each, own_protocols=True) for each in losses)]
    has_torch = importlib.util.find_spec("torch") is not None
    columns = {}
    failures = 0
    for case in cases:
        print(case, flush=True)
        try:
            columns[case] = check.collectives(case)
            fast = check.fast_share()
            if has_torch:
                check.training(case)
            print("  DistributedDataParallel:",
                  "right" if has_torch else f"SKIPPED, since {sys.executable} has no PyTorch")
            if case.devices > 0:
                print(f"  {fast:.1%} of the collectives' bytes took the fast path")
                if fast < 0.9:
                    raise Failure("the daemon could not map NCCL's buffers")
        except (Failure, subprocess.TimeoutExpired) as failure:
            print(f"  FAILED: {failure}")
            failures += 1
    print_table(columns)
    print(f"\n{len(cases) - failures} passed, {failures} failed")
    return failures == 0


def main() -> bool:
    parser = argparse.ArgumentParser(prog="perf/nccl-check", description=__doc__)
    parser.add_argument("loss", nargs="?", type=float, default=1, metavar="LOSS_PERCENT",
                        help="what to try besides no loss (default 1)")
    loss = parser.parse_args().loss
    if not 0 <= loss < 100:
        parser.error("LOSS_PERCENT is from 0 to below 100")
    os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="braid-nccl-", dir="/tmp") as work:
        os.chmod(work, 0o1777)
        return run_cases(Check(os.environ["BRAID"], Path(work)), loss)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(0 if main() else 1)
    except (Failure, subprocess.TimeoutExpired) as error:
        sys.exit(f"perf/nccl-check: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted")
