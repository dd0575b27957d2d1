"""A build's programs, and the user who runs the jobs."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .processes import Failure, scratch_directory

OWN_TREE = Path(__file__).resolve().parents[2] / "build"
NOBODY = "65534"

NEEDED = ("apps/braid", "apps/braidd", "perf/micro/cores", "perf/nccl/nccl_proxy")
ALSO_COPIED = ("drivers/*/*.so*", "perf/micro/*", "perf/collectives/*")


def can_switch_users() -> bool:
    return os.geteuid() == 0 and "4294967295" in Path("/proc/self/uid_map").read_text()


@dataclass(frozen=True)
class Build:
    tree: Path = OWN_TREE
    as_job: tuple[str, ...] = ()  # A command's prefix.

    def program(self, path: str) -> str:
        return str(self.tree / path)

    def micro(self, name: str) -> str:
        return self.program(f"perf/micro/{name}")


@contextlib.contextmanager
def deployed(tree: Path) -> Iterator[Build]:
    """A copy that every user can run. Its jobs are another user's than its daemons, if possible."""
    if missing := [path for path in NEEDED if not (tree / path).is_file()]:
        raise Failure(f"{tree} has no {missing[0]}; build its targets `runtime` and `benchmarks`")
    with scratch_directory() as copy:
        (copy / "meson-info").mkdir()  # By this, braid knows a build tree's layout.
        for pattern in (*NEEDED, *ALSO_COPIED):
            for file in filter(Path.is_file, tree.glob(pattern)):
                target = copy / file.relative_to(tree)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, target)
                target.chmod(0o755)
        as_nobody = ("setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups",
                     "--pdeathsig", "KILL")
        yield Build(copy, as_nobody if can_switch_users() else ())
