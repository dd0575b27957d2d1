"""Child processes that cannot outlive the benchmark, however it ends."""

import contextlib
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

PATIENCE_SECONDS = 120

Process = subprocess.Popen[str]


class Failure(Exception):
    """A measurement that could not be made."""


@contextlib.contextmanager
def scratch_directory(parent: str = "/tmp") -> Iterator[Path]:
    """One that every user may read. It is not in $TMPDIR, which may be too long for a socket."""
    with tempfile.TemporaryDirectory(prefix="braid-bench-", dir=parent) as directory:
        Path(directory).chmod(0o755)
        yield Path(directory)


@contextlib.contextmanager
def started(command: list[str], stdin: int = subprocess.DEVNULL) -> Iterator[Process]:
    with subprocess.Popen(
        ["setpriv", "--pdeathsig", "KILL", *command],
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of(process: Process) -> str:
    output, errors = process.communicate(timeout=PATIENCE_SECONDS)
    if process.returncode != 0:
        status = f"{process.args!r} ended with status {process.returncode}"
        raise Failure((errors or output).strip() or status)
    return output


def run(command: list[str]) -> str:
    with started(command) as process:
        return output_of(process)


def wait_until(condition: Callable[[], bool], process: Process) -> None:
    """Waits for something that `process` is to bring about."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError):  # Its files in /proc go when it ends.
            if condition():
                return
        time.sleep(0.01)
    process.kill()
    raise Failure(f"a server did not start: {output_of(process)}")


def wait_for_listener(server: Process, port: int) -> None:
    """Connecting to find out would use up the server's one connection."""

    def listening() -> bool:
        tables = Path(f"/proc/{server.pid}/net").glob("tcp*")
        rows = (line.split() for table in tables for line in table.read_text().splitlines())
        return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)

    wait_until(listening, server)


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run_main(main: Callable[[], bool]) -> None:
    """Exits with 0 if `main` returns true, and unwinds it on any of the signals that mean stop."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        sys.exit(0 if main() else 1)
    except (Failure, subprocess.TimeoutExpired) as failure:
        sys.exit(f"failed: {failure}")
    except KeyboardInterrupt:
        sys.exit("interrupted")
