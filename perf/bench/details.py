"""Rows that explain one of Braid's rates, from what the daemons counted during a slice."""

import math
from functools import partial
from typing import Any

from .lab import Nodes
from .processes import Failure
from .rows import Group, Take


def totals(device: Any) -> dict[str, int]:
    """A device's status, as one table of counts."""
    counts = dict(device["counters"])
    counts["data_packets"] = counts["rx_data_packets"] + counts["tx_data_packets"]
    counts["busy_cpu_ns"] = sum(worker["busy_cpu_ns"] for worker in device["workers"])
    counts["handed_off"] = sum(worker["handed_off"] for worker in device["workers"])
    counts["qp_bytes"] = 0
    counts.update({f"qp_bytes of {worker}": 0 for worker in range(len(device["workers"]))})
    for qp in (qp for client in device["clients"] for qp in client["qps"]):
        for name in ("qp_bytes", f"qp_bytes of {qp['worker']}"):
            counts[name] += qp.get("sent_bytes", 0) + qp.get("received_bytes", 0)
    routes = [client["route_bytes"] for client in device["clients"]]
    counts["mapped_bytes"] = sum(each["mapped"] for each in routes)
    counts["moved_bytes"] = sum(sum(each.values()) for each in routes)
    return counts


class Details:
    """Adds the CPU time of each node's workers, and more rows on request."""

    def __init__(self, group: Group, nodes: Nodes, take: Take) -> None:
        self.group = group
        self.nodes = nodes
        self.take = take
        self.growth: list[dict[str, int]] = []
        for node in (0, 1):
            group.detail(f"CPU time of node {node}'s worker for a packet, without waiting", "ns",
                         partial(self.ratio, node, "busy_cpu_ns", "data_packets"))

    def ratio(self, node: int, part: str, whole: str, milliseconds: int) -> float:
        if not self.growth:
            before = [totals(self.nodes.device(each)) for each in (0, 1)]
            self.take(milliseconds)
            self.growth = [{name: count - before[each][name]
                            for name, count in totals(self.nodes.device(each)).items()}
                           for each in (0, 1)]
        return self.growth[node][part] / self.growth[node][whole]

    def add_route(self) -> None:
        self.group.detail("of its bytes, those in memory that the daemon mapped", "%",
                          lambda time: 100 * self.ratio(0, "mapped_bytes", "moved_bytes", time))

    def add_spread(self, workers: int) -> None:
        """Fails unless every worker carried bytes."""
        def least_share(milliseconds: int) -> float:
            share = min(self.ratio(node, f"qp_bytes of {worker}", "qp_bytes", milliseconds)
                        for node in (0, 1) for worker in range(workers))
            if share == 0:
                raise Failure(f"one of {workers} workers carried nothing")
            return 100 * share * workers

        self.group.detail("the least busy worker's bytes, against an equal share", "%", least_share)

    def add_handoffs(self, expected: bool) -> None:
        """Fails unless nearly all packets were handed off, or nearly none, as is expected."""
        def handoffs(milliseconds: int) -> float:
            share = self.ratio(0, "handed_off", "rx_frames", milliseconds)
            if not math.isclose(share, expected, abs_tol=0.1):
                raise Failure(f"{share:.0%} of packets were handed off, and not {expected:.0%}")
            return 100 * share

        self.group.detail("of the frames that reached node 0, those handed off", "%", handoffs)

    def add_loss(self, percent: float) -> None:
        def seen(milliseconds: int) -> float:
            share = self.ratio(0, "injected_losses", "rx_frames", milliseconds)
            if not math.isclose(100 * share, percent, rel_tol=0.1):
                raise Failure(f"{percent}% loss came out as {share:.2%}")
            return 100 * share

        self.group.detail("of the frames that reached node 0, those lost", "%", seen)


def add_stream(group: Group, label: str, nodes: Nodes, take: Take) -> int:
    """Adds a rate of Braid's, and under it the workers' CPU time."""
    index = group.add(label, "Gb/s", take)
    Details(group, nodes, take)
    return index
