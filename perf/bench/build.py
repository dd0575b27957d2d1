"""The programs of a build tree or of a bundle, and the user who runs the jobs."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .processes import Failure, scratch_directory

ROOT = Path(__file__).resolve().parents[2]
OWN_TREE = ROOT / "build" if (ROOT / "meson.build").exists() else ROOT
NOBODY = "65534"

NEEDED = ("apps/braid", "apps/braidd", "perf/micro/cores")
ALSO_COPIED = ("drivers/*/*.so*", "perf/micro/*", "perf/nccl/*", "perf/collectives/*")


def is_bundle(tree: Path) -> bool:
    return (tree / "lib/braid-runtime").is_dir()


def can_switch_users() -> bool:
    return os.geteuid() == 0 and "4294967295" in Path("/proc/self/uid_map").read_text()


@dataclass(frozen=True)
class Build:
    tree: Path = OWN_TREE
    as_job: tuple[str, ...] = ()  # A command's prefix.

    def program(self, path: str) -> str:
        """`path` is the program's in a build tree."""
        return str(self.tree / (path.replace("apps/", "bin/") if is_bundle(self.tree) else path))

    def micro(self, name: str) -> str:
        return self.program(f"perf/micro/{name}")


def copy_build_tree(tree: Path, copy: Path) -> None:
    (copy / "meson-info").mkdir()  # By this, braid knows a build tree's layout.
    for pattern in (*NEEDED, *ALSO_COPIED):
        for file in filter(Path.is_file, tree.glob(pattern)):
            target = copy / file.relative_to(tree)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target)


def copy_bundle(tree: Path, copy: Path) -> None:
    for part in ("bin", "lib", "libexec", "perf/micro"):
        shutil.copytree(tree / part, copy / part, symlinks=True)


@contextlib.contextmanager
def deployed(tree: Path) -> Iterator[Build]:
    """A copy that every user can run. Its jobs are another user's than its daemons, if possible."""
    if missing := [path for path in NEEDED if not Path(Build(tree).program(path)).is_file()]:
        raise Failure(f"{tree} has no {missing[0]}; build its targets `runtime` and `benchmarks`")
    with scratch_directory() as copy:
        (copy_bundle if is_bundle(tree) else copy_build_tree)(tree, copy)
        for path in copy.rglob("*"):
            if not path.is_symlink():
                path.chmod(0o755)
        as_nobody = ("setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups",
                     "--pdeathsig", "KILL")
        yield Build(copy, as_nobody if can_switch_users() else ())
