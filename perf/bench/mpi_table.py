"""Open MPI's collectives over UCX on a lab's udp wire, beside the same program over loopback TCP.
Every result is checked."""

import argparse
import os
import platform

from .build import Build
from .lab import Lab, running_lab
from .mpi import ON_OWN_NODE, OVER_TCP, mpirun
from .processes import Failure, progress, run, run_main

PROGRAM = Build().program("perf/collectives/mpi_collectives")
COLUMNS: list[tuple[str, list[str], list[str]]] = [
    ("TCP", ["--loss=0"], OVER_TCP),
    ("Braid", ["--loss=0"], []),
    ("Braid, 1% loss", ["--loss=1", "--reorder=5"], []),
]

# Microseconds and Gb/s, by collective and size.
Results = dict[tuple[str, int], tuple[float, float]]


def measure(lab: Lab, ranks: int, rounds: int, mpirun_options: list[str]) -> Results:
    output = run(lab.on(0, [*mpirun(ranks), "--oversubscribe", *mpirun_options, *ON_OWN_NODE,
                            PROGRAM, str(rounds)]))
    rows = (line.split() for line in output.splitlines())
    return {(name, int(size)): (float(time), float(gbps)) for name, size, time, gbps in rows}


def main() -> bool:
    parser = argparse.ArgumentParser(prog="perf/mpi-benchmark", description=__doc__)
    parser.add_argument("--ranks", type=int, default=4, choices=range(2, 17), metavar="2-16")
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 31), metavar="1-30")
    options = parser.parse_args()

    columns = {}
    with running_lab(Build(), "--wire", "udp", "--nodes", str(options.ranks)) as lab:
        for name, faults, mpirun_options in COLUMNS:
            progress(name)
            run([*lab.prefix, "set", *faults])
            before = lab.counters(0)["rx_payload_bytes"]
            columns[name] = measure(lab, options.ranks, options.rounds, mpirun_options)
            if (lab.counters(0)["rx_payload_bytes"] == before) != (mpirun_options == OVER_TCP):
                raise Failure(f"the run for {name} took the other transport")

    print(f"\nLinux {platform.release()}, {len(os.sched_getaffinity(0))} cores, {options.ranks} "
          f"ranks; medians of {options.rounds} rounds, as time and bus bandwidth\n")
    print(f"{'':<12}{'bytes':>9}" + "".join(f"{name:>26}" for name in columns))
    for collective, size in columns["TCP"]:
        cells = (column[collective, size] for column in columns.values())
        print(f"{collective:<12}{size:>9}"
              + "".join(f"{time:>11.0f} us{gbps:>7.3f} Gb/s" for time, gbps in cells))
    return True


if __name__ == "__main__":
    run_main(main)
