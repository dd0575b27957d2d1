"""Braid beside its baselines, or beside another build. Contenders stay running and take turns in
short slices, so that whatever the host does hurts them alike. It exits with 1 if a target is
missed."""

import argparse
import os
import platform
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from . import host, needs, report, slices
from .build import OWN_TREE, Build, deployed
from .estimates import FEWEST_ROUNDS, Verdict
from .groups import GROUPS, Setup
from .processes import Failure, progress, run_main
from .rounds import Results, run_round

# A group ends early once it has had this many rounds, and all its intervals are this narrow.
ENOUGH_ROUNDS = 5
TIGHT = 0.025


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="perf/benchmark", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP",
                        help=f"any of {', '.join(GROUPS)}; by default, all that can run here")
    parser.add_argument("--rounds", type=int, default=20, choices=range(1, 100), metavar="1-99",
                        help="the most times that a group is set up and measured (default 20); "
                        f"a verdict takes {FEWEST_ROUNDS}")
    parser.add_argument("--seconds", type=int, default=1, choices=range(1, 61), metavar="1-60",
                        help="about how long each figure is measured for in a round (default 1)")
    parser.add_argument("--against", type=Path, metavar="BUILD",
                        help="another build directory; the target is then that no figure here is "
                        f"more than {100 * report.TOLERANCE:.0f}%% worse than there")
    options = parser.parse_args()
    if unknown := [name for name in options.groups if name not in GROUPS]:
        parser.error(f"there is no group {unknown[0]}; there are {', '.join(GROUPS)}")
    return options


def measure(setup: Setup, builds: list[Build], options: argparse.Namespace,
            observe: Callable[[], host.Conditions]) -> tuple[list[Verdict], bool]:
    """Runs one group, and prints its table. Returns its verdicts, and whether it skipped rows."""
    results = Results()
    for number in range(1, options.rounds + 1):
        with ExitStack() as stack:
            step = -1 if number % 2 == 0 else 1  # Neither build always gets its memory first.
            groups = [setup(build, stack) for build in builds[::step]][::step]
            results.rounds.append(run_round(groups, options.seconds, observe))
        judgements = report.judge(groups[0], results, len(builds))
        is_tight = all(each.figure.is_within(TIGHT) for each in judgements)
        if not groups[0].measures or (number >= ENOUGH_ROUNDS and is_tight):
            break
    print(report.table(groups[0], results, len(builds)), flush=True)
    return [each.verdict() for each in judgements], bool(groups[0].skips)


def lacks(names: list[str], trees: list[Path]) -> dict[str, str]:
    """By the name of each group that cannot run, why not."""
    return {name: lack for name in names for tree in trees
            if (lack := needs.first_lack(Build(tree), GROUPS[name][1]))}


def main() -> bool:
    options = parse_options()
    cores = len(os.sched_getaffinity(0))
    if cores < 2:
        raise Failure("it takes two cores")
    os.umask(0o022)  # The jobs' user must be able to read what is made for it.

    if lack := needs.first_lack(Build(), needs.ALWAYS):
        raise Failure(lack)
    trees = [tree for tree in (OWN_TREE, options.against) if tree]
    names = options.groups or list(GROUPS)
    skipped = lacks(names, trees)
    if options.groups and skipped:
        raise Failure("\n".join(f"{name} cannot run: {why}" for name, why in skipped.items()))

    verdicts: Counter[Verdict] = Counter()
    incomplete = list(skipped)
    with ExitStack() as stack:
        builds = [stack.enter_context(deployed(tree)) for tree in trees]
        probe = slices.sliced(slices.start(stack, [builds[0].micro("cores")]))
        users = ("Jobs run as another user than the daemons." if builds[0].as_job else
                 "Jobs run as the daemons' own user; only root can switch users.")
        print(f"Linux {platform.release()}, {cores} cores. {users}",
              "Each figure has its 95% confidence interval.",
              *(f"Skipped {name}: {why}" for name, why in skipped.items()), "",
              sep="\n", flush=True)
        for name in (name for name in names if name not in skipped):
            progress(f"Measuring {name}")
            own, has_skips = measure(GROUPS[name][0], builds, options, partial(host.observe, probe))
            verdicts.update(own)
            incomplete += [name] if has_skips else []
    print("Targets: " + ", ".join(f"{verdicts[each]} {each.value.lower()}" for each in Verdict))
    if incomplete:
        print(f"Skipped, wholly or in part: {', '.join(incomplete)}")
    return verdicts[Verdict.MISSED] == 0


if __name__ == "__main__":
    run_main(main)
