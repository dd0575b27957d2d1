"""Which of the host's CPUs a measurement that needs whole cores may use."""

from collections.abc import Iterable
from pathlib import Path

SYSFS = Path("/sys/devices/system/cpu")


def whole_cores(cpus: Iterable[int], sysfs: Path = SYSFS) -> list[int]:
    """One of `cpus` for each core, since a core's second thread adds only a part of its speed.

    They are in order of package and then of last-level cache, so that neighbours are close.
    """
    def read(cpu: int, path: str) -> str:
        file = sysfs / f"cpu{cpu}" / path
        return file.read_text().strip() if file.exists() else ""

    def place(cpu: int) -> tuple[int, int, int]:
        return (int(read(cpu, "topology/physical_package_id") or 0),
                int(read(cpu, "cache/index3/id") or 0), cpu)

    first_threads: dict[str, int] = {}
    for cpu in sorted(cpus):
        first_threads.setdefault(read(cpu, "topology/thread_siblings_list") or str(cpu), cpu)
    return sorted(first_threads.values(), key=place)
