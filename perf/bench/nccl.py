"""NCCL's own InfiniBand and socket transports, driven by perf/nccl/proxy.cc."""

import os
import shutil
import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from statistics import fmean

from . import slices, tcp
from .build import OWN_TREE, Build
from .lab import Lab
from .processes import Failure, run, scratch_directory
from .rows import Take

PROGRAM = "perf/nccl/nccl_proxy"
LIBRARY = "libnccl.so.2"

# Turns a command into one that runs it where that rank is.
Place = Callable[[int, list[str]], list[str]]


@cache
def fetched() -> tuple[Path, str]:
    """The directory of the release that the tests use, and the offset of its cudaGetDevice."""
    fetch = subprocess.run([OWN_TREE.parent / "test/fetch-nccl"], stdout=subprocess.PIPE, text=True)
    if fetch.returncode != 0:
        raise Failure("NCCL could not be fetched")
    directory = Path(fetch.stdout.strip(), "lib")
    symbols = (line.split() for line in run(["nm", str(directory / LIBRARY)]).splitlines())
    return directory, next(words[0] for words in symbols if words[-1] == "cudaGetDevice")


def readable_copy(build: Build) -> Path:
    """The directory of NCCL and of the C++ runtime that it needs, where any user can load them."""
    copy = build.tree / "nccl"
    if not copy.exists():
        copy.mkdir()
        for name in (LIBRARY, "libstdc++.so.6", "libgcc_s.so.1"):
            shutil.copy(fetched()[0] / name, copy)
            os.chmod(copy / name, 0o755)
    return copy


def ranks(build: Build, stack: ExitStack, place: Place, transport: str, traffic: str) -> Take:
    """A stream's Gb/s in each direction, or half of a ping-pong's round trip in microseconds."""
    meeting = stack.enter_context(scratch_directory())
    meeting.chmod(0o777)
    libraries = readable_copy(build)
    both = [slices.start(stack, ["env", f"LD_LIBRARY_PATH={libraries}", *place(rank, [
        build.program(PROGRAM), str(libraries / LIBRARY), transport, fetched()[1],
        str(rank), str(meeting), traffic])]) for rank in (0, 1)]
    slices.answers(both)
    if traffic == "stream":
        return lambda milliseconds: fmean(slices.ask(both, milliseconds))
    return lambda milliseconds: slices.ask(both, milliseconds)[0] / 2


def on_braid(lab: Lab, *changes: str) -> Place:
    """`changes` are arguments of env, which follow Braid's settings."""
    return lambda rank, command: lab.on(rank, ["env", *changes, *command])


def on_loopback(stack: ExitStack, algorithm: str) -> Place:
    host = tcp.inside(tcp.loopback(stack, algorithm))
    return lambda _, command: [*host, "NCCL_SOCKET_IFNAME=lo", *command]


def on_lossy_link(pair: tcp.VethPair, algorithm: str, percent: float) -> Place:
    """Each end drops that share of what arrives, data and acknowledgments alike, as a lab does."""
    for end, pid in enumerate(pair.pids):
        run(pair.on(end, ["ip", "route", "replace", "192.0.2.0/24", "dev", "wire",
                          "congctl", algorithm]))
        tcp.set_loss(pid, "input", percent)
    return lambda rank, command: pair.on(rank, ["NCCL_SOCKET_IFNAME=wire", *command])
