"""What is measured, and the targets. Data goes from node 1 (virtio) to node 0 (vhost).

Each function sets a group's contenders up for one round, on a stack that ends them. A contender
stands next to its baselines, since slices that are far apart more often straddle a change.
"""

from collections.abc import Callable
from contextlib import ExitStack

from ..build import Build
from ..needs import LOSSY_VETH, MPI, NAMESPACES, NCCL, PERFTEST, VETH, Need, tcp_algorithms
from ..rows import Group
from . import collectives, costs, faults, round_trips, throughput, workers

Setup = Callable[[Build, ExitStack], Group]

# By name, the function that sets a group up, and what the group needs beyond Braid.
GROUPS: dict[str, tuple[Setup, list[Need]]] = {
    "nccl": (collectives.nccl_group, [NCCL, *LOSSY_VETH, tcp_algorithms]),
    "mpi": (collectives.mpi_group, [*MPI, *NAMESPACES, tcp_algorithms]),
    "bandwidth": (throughput.bandwidth, [*VETH, tcp_algorithms]),
    "memory": (throughput.memory, [PERFTEST]),
    "slow-pages": (round_trips.slow_pages, []),
    "operations": (throughput.operations, []),
    "loss": (faults.loss, []),
    "kernel-wire-loss": (faults.kernel_wire_loss, [*LOSSY_VETH, tcp_algorithms]),
    "small-messages": (throughput.small_messages, [*NAMESPACES]),
    "latency": (round_trips.latency, [PERFTEST, *NAMESPACES]),
    "busy-link-1g": (round_trips.busy_link_1g, []),
    "busy-link-5g": (round_trips.busy_link_5g, []),
    "busy-cores": (round_trips.busy_cores, []),
    "all-reduce": (collectives.all_reduce, []),
    "engine": (costs.engine, []),
    "handoff": (costs.handoff, []),
    "working-set": (throughput.working_set, []),
    "idle-memory": (costs.idle_memory, []),
    "idle": (costs.idle, []),
    "planes": (faults.planes, [PERFTEST]),
    "workers": (workers.workers, []),
}
