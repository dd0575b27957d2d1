"""Braid beside its baselines. Measurements take turns, so that a slow second hurts them alike."""

import argparse
import os
import platform

from .groups import GROUPS
from .processes import Failure, progress, run_main


def main() -> bool:
    parser = argparse.ArgumentParser(prog="perf/benchmark", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP",
                        help=f"any of {', '.join(GROUPS)}; by default, all")
    parser.add_argument("--rounds", type=int, default=7, choices=range(1, 100), metavar="1-99")
    parser.add_argument("--seconds", type=int, default=1, choices=range(1, 61), metavar="1-60",
                        help="about how long each rate is measured for")
    options = parser.parse_args()
    if unknown := [name for name in options.groups if name not in GROUPS]:
        parser.error(f"there is no group {unknown[0]}; there are {', '.join(GROUPS)}")
    cores = len(os.sched_getaffinity(0))
    if cores < 2:
        raise Failure("it takes two cores")

    print(f"Linux {platform.release()}, {cores} cores. Medians and ranges of {options.rounds} "
          "rounds; a ratio is the median of each round's.\n")
    missed = 0
    for name in options.groups or GROUPS:
        progress(f"Measuring {name}")
        with GROUPS[name](options.seconds) as group:
            for _ in range(options.rounds):
                group.run_round()
        print(group.table(), flush=True)
        missed += sum(not target.is_met() for target in group.targets)
    print(f"Targets missed: {missed}")
    return missed == 0


if __name__ == "__main__":
    run_main(main)
