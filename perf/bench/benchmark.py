"""Braid beside kernel TCP. The measurements take turns, so that a slow minute hurts them all."""

import argparse
import os
import platform
from statistics import median

from . import lab, tcp
from .processes import progress, run_main


def show(what: str, samples: list[float], unit: str) -> float:
    middle = median(samples)
    print(f"{what:<62}{middle:8.2f} {unit:<5} ({min(samples):.2f} to {max(samples):.2f})")
    return middle


def judge(what: str, figure: str, target: str, met: bool) -> bool:
    print(f"{what:<62}{figure:>8}       target {target}: {'met' if met else 'MISSED'}")
    return met


def main() -> bool:
    parser = argparse.ArgumentParser(prog="perf/benchmark", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 100), metavar="1-99")
    parser.add_argument("--seconds", type=int, default=4, choices=range(1, 61), metavar="1-60",
                        help="for each bandwidth measurement")
    options = parser.parse_args()

    latency_us = []
    kernel_gbps: dict[str, list[float]] = {algorithm: [] for algorithm in tcp.algorithms()}
    braid_gbps: dict[int, list[float]] = {0: [], 1: [], 10: []}
    with lab.running_lab() as nodes, tcp.veth_pair() as pair:
        for number in range(options.rounds):
            progress(f"Round {number + 1} of {options.rounds}")
            for algorithm, samples in kernel_gbps.items():
                samples.append(pair.bandwidth(algorithm, options.seconds))
            for loss, samples in braid_gbps.items():
                samples.append(nodes.write_bandwidth(loss, options.seconds).gbps)
            latency_us.append(nodes.write_latency_us())
    progress("Failing a plane")
    with lab.running_lab("--planes", "2") as nodes:
        return_ms = [nodes.plane_return_ms() for _ in range(options.rounds)]

    print(f"\nLinux {platform.release()}, {len(os.sched_getaffinity(0))} cores; "
          f"medians and ranges of {options.rounds} rounds\n")
    kernel = max(
        show(f"TCP ({algorithm}) on {tcp.WIRE}", samples, "Gb/s")
        for algorithm, samples in kernel_gbps.items()
    )
    braid = {
        loss: show(f"ib_write_bw, 1 MiB, on {lab.WIRE}, {loss}% loss", samples, "Gb/s")
        for loss, samples in braid_gbps.items()
    }
    latency = show(f"ib_write_lat, typical, on {lab.WIRE}", latency_us, "us")
    show("A black-holed plane is in use again after", return_ms, "ms")
    print()
    speedup, kept = braid[0] / kernel, braid[1] / braid[0]
    return all([
        judge("Against the faster TCP", f"{speedup:.2f}x", "3x", speedup >= 3),
        judge("Kept at 1% loss", f"{kept:.0%}", "86%", kept >= 0.86),
        judge("Latency", f"{latency:.0f} us", "under 100 us", latency < 100),
        judge("Slowest return of a plane", f"{max(return_ms):.0f} ms", "1 s", max(return_ms) < 1e3),
    ])


if __name__ == "__main__":
    run_main(main)
