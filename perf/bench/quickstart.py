"""The loss table that perf/quickstart prints."""

import argparse

from .build import Build
from .lab import WIRE, running_lab
from .processes import progress, run_main

LOSS_PERCENTS = (0, 1, 10)


def main() -> bool:
    parser = argparse.ArgumentParser(prog="perf/quickstart", description=__doc__)
    parser.add_argument("--seconds", type=int, default=4, choices=range(1, 61), metavar="1-60",
                        help="about how long to run at each loss rate")
    seconds = parser.parse_args().seconds

    progress("Starting two nodes")
    transfers = []
    with running_lab(Build()) as lab:
        for loss in LOSS_PERCENTS:
            progress(f"Running ib_write_bw at {loss}% loss")
            transfers.append(lab.transfer(loss, seconds))

    print(f"\nib_write_bw, 1 MiB messages, between two daemons on {WIRE}\n")
    print("  loss   loss seen      Gb/s   of lossless   retransmitted")
    for loss, transfer in zip(LOSS_PERCENTS, transfers):
        kept = transfer.gbps / transfers[0].gbps
        print(f"{loss:5}% {transfer.loss_seen:11.2%} {transfer.gbps:9.2f} {kept:13.0%}"
              f" {transfer.resent:15.2%}")
    return True


if __name__ == "__main__":
    run_main(main)
