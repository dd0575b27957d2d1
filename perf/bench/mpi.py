"""Open MPI's all-reduce between two ranks, driven by perf/collectives/mpi_all_reduce.cc."""

import os
from collections.abc import Callable
from contextlib import ExitStack

from . import slices, tcp
from .build import Build
from .lab import Lab
from .processes import scratch_directory

PROGRAM = "perf/collectives/mpi_all_reduce"
OVER_TCP = ["--mca", "pml", "ob1", "--mca", "btl", "tcp,self", "--mca", "osc", "sm"]
OVER_UCX_TCP = ["-x", "UCX_TLS=tcp,self", "--mca", "pml", "ucx",
                "--mca", "opal_common_ucx_tls", "any", "--mca", "opal_common_ucx_devices", "any"]

# In front of a rank's command, this runs it on the lab's node of the same number.
ON_OWN_NODE = ["sh", "-c", 'exec braid lab exec --quiet $OMPI_COMM_WORLD_RANK -- "$@"', "sh"]

# Turns the end of mpirun's command line, which is a rank's command, into the whole.
Launcher = Callable[[list[str]], list[str]]


def mpirun(ranks: int) -> list[str]:
    """With Open MPI's defaults, which bind each of two ranks to a core and have it spin."""
    return ["mpirun", "--allow-run-as-root", "-n", str(ranks)]


def on_braid(lab: Lab) -> Launcher:
    return lambda rank: lab.on(0, [*mpirun(2), *ON_OWN_NODE, *rank])


def on_loopback(host: int, transport: list[str]) -> Launcher:
    """`host` is the holder of a namespace that has only its loopback."""
    interfaces = ["--mca", "btl_tcp_if_include", "lo", "--mca", "oob_tcp_if_include", "lo"]
    return lambda rank: [*tcp.inside(host), *mpirun(2), *interfaces, *transport, *rank]


class AllReduce:
    """A job that stays set up, and makes all-reduces of one size when asked."""

    def __init__(self, build: Build, stack: ExitStack, launcher: Launcher, size: int) -> None:
        self.size = size  # In bytes.
        self.calls = 0  # So far.
        directory = stack.enter_context(scratch_directory())
        directory.chmod(0o777)
        fifo = directory / "slices"
        os.mkfifo(fifo)
        fifo.chmod(0o666)
        rank = ["setpriv", "--pdeathsig", "KILL", build.program(PROGRAM), str(size), str(fifo)]
        self.process = slices.start(stack, ["env", f"--chdir={directory}", f"TMPDIR={directory}",
                                            f"HOME={directory}", *launcher(rank)])
        slices.answers([self.process])

    def microseconds(self, milliseconds: int) -> float:
        mean, calls = slices.ask_for_lines([self.process], milliseconds)[0].split()
        self.calls += int(calls)
        return float(mean)

    def gbps(self, milliseconds: int) -> float:
        """With two ranks, this is also what nccl-tests calls the bus bandwidth."""
        return 8e-3 * self.size / self.microseconds(milliseconds)
