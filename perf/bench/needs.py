"""What a group needs beyond Braid and Python, so that it can say what it lacks before it starts."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Callable, Optional

from . import mpi, nccl, tcp
from .build import Build
from .processes import Failure, run

# Says what is lacking, or returns None.
Need = Callable[[Build], Optional[str]]


def first_lack(build: Build, needs: Iterable[Need]) -> str | None:
    return next(filter(None, (need(build) for need in needs)), None)


def program(name: str, package: str) -> Need:
    lack = f"this host has no {name}; install Debian's {package}, or its equivalent"
    return lambda _: None if shutil.which(name, path=tcp.search_path()) else lack


def built(path: str, remedy: str) -> Need:
    lack = f"this Braid has no {os.path.basename(path)}; {remedy}"
    return lambda build: None if Path(build.program(path)).is_file() else lack


def user_namespaces(_build: Build) -> str | None:
    try:
        run(["unshare", "--map-root-user", "--net", "true"])
    except Failure:
        return "this user may not make user namespaces"
    return None


def tcp_algorithms(_build: Build) -> str | None:
    loaded = Path("/proc/sys/net/ipv4/tcp_available_congestion_control").read_text().split()
    return next((f"this kernel lacks TCP's {name}; as root: modprobe tcp_{name}"
                 for name in tcp.ALGORITHMS if name not in loaded), None)


ALWAYS = (program("setpriv", "util-linux"), program("taskset", "util-linux"))
NAMESPACES = (program("ip", "iproute2"), program("sysctl", "procps"),
              program("nsenter", "util-linux"), program("unshare", "util-linux"), user_namespaces)
VETH = (*NAMESPACES, program("ethtool", "ethtool"))
LOSSY_VETH = (*VETH, program("nft", "nftables"))
PERFTEST = program("ib_write_bw", "perftest")
NCCL = built(nccl.PROGRAM, "run the group from a checkout")
MPI = (built(mpi.PROGRAM, "run the group from a checkout, on a host with libopenmpi-dev"),
       program("mpirun", "openmpi-bin"))
