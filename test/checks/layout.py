#!/usr/bin/python3
"""Holds the source tree to the table of folders in docs/architecture.md.

Usage: test/checks/layout.py [ROOT]

A room is a folder with a row in that table, and its subfolders that have none. A room may include
itself, the rooms that its row names, and whatever those may include.
"""

import graphlib
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from posixpath import dirname

CHECKED = ("transport", "drivers", "apps", "perf")
TOOLS = "perf/"  # One room. How it is divided into folders is not checked.
PAGE = "docs/architecture.md"
HEADING = "| Folder | Runs in | Holds | May include |"
MAX_FILES = 25

# A definition of a member starts in the first column, since nothing in a namespace is indented.
MEMBER = re.compile(r"^(?=[\w\[])[^(=;\n]*?\b((?:[A-Z]\w*::)+)(?:~?\w+|operator\W[^(]*)\(", re.M)

Graph = dict[str, set[str]]


def read_rooms(page: str) -> Graph:
    """Returns the rooms that each row names. A room is a path that ends in a slash."""
    rooms: Graph = {}
    for row in page[page.index(HEADING):].split("\n\n")[0].splitlines()[2:]:
        folder, _, _, allowed = row.strip("|").split("|")
        rooms[folder.strip(" `")] = set(re.findall("`(.*?)`", allowed))
    return rooms


def room_of(file: str, rooms: Graph) -> str | None:
    above = [room for room in rooms if file.startswith(room)]
    return max(above, key=len) if above else None


def reachable(start: str, graph: Graph) -> set[str]:
    found: set[str] = set()
    fresh = {start}
    while fresh:
        found |= fresh
        fresh = {after for each in fresh for after in graph.get(each, ())} - found
    return found


def includes_of(root: Path, file: str) -> set[str]:
    """Returns the project's files that `file` includes, found as the compiler finds them."""
    found = set()
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', (root / file).read_text(), re.M):
        places = (root / dirname(file) / name, root / name, root / "include" / name)
        if path := next((each for each in places if each.is_file()), None):
            found.add(path.resolve().relative_to(root).as_posix())
    return found


def circles(graph: Graph, among: str) -> Iterator[str]:
    """Reports each circle, and then cuts it so as to find the next."""
    graph = {node: after - {node} for node, after in graph.items()}
    while True:
        try:
            graphlib.TopologicalSorter({node: sorted(graph[node]) for node in graph}).prepare()
            return
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            graph[circle[0]].remove(circle[1])
            yield f"a circle among {among}: {' -> '.join(circle)}"


def check_table(root: Path, rooms: Graph) -> Iterator[str]:
    for room, allowed in rooms.items():
        if not room.endswith("/") or not (root / room).is_dir():
            yield f"{PAGE}: {room} has a row, and is not a folder"
        for other in sorted(allowed - rooms.keys()):
            yield f"{PAGE}: {room} may include {other}, which has no row"
    yield from circles(rooms, f"the rows of {PAGE}")


def check_includes(includes: Graph, rooms: Graph) -> Iterator[str]:
    folders: Graph = defaultdict(set)
    for file, included in includes.items():
        if not file.startswith(TOOLS):
            folders[dirname(file)] |= {dirname(each) for each in included}
        if (room := room_of(file, rooms)) is None:
            yield f"{file} is in no room; give its folder a row in {PAGE}"
            continue
        for each in sorted(included):
            if room_of(each, rooms) not in reachable(room, rooms):
                yield f"{file} includes {each}, which {room} may not"
    yield from circles(includes, "files")
    yield from circles(folders, "folders")


def check_sizes(files: list[str]) -> Iterator[str]:
    for folder, count in Counter(dirname(file) for file in files).items():
        if count > MAX_FILES:
            yield f"{folder} has {count} files, and the limit is {MAX_FILES}"


def check_classes(root: Path, files: list[str]) -> Iterator[str]:
    homes: Graph = defaultdict(set)
    for file in files:
        text = (root / file).read_text()
        namespace = re.search(r"^namespace (\S+) {", text, re.M)
        for scope in MEMBER.findall(text):
            homes[(f"{namespace[1]}::" if namespace else "") + scope[:-2]].add(file)
    for name, home in homes.items():
        if len(home) > 1:
            yield f"the members of {name} are defined in {' and '.join(sorted(home))}"


def faults_of(root: Path) -> list[str]:
    root = root.resolve()
    rooms = read_rooms((root / PAGE).read_text())
    paths = sorted(path for top in CHECKED for path in (root / top).rglob("*") if path.is_file())
    files = [path.relative_to(root).as_posix() for path in paths]
    sources = [file for file in files if file.endswith((".c", ".cc", ".h"))]
    return [
        *check_table(root, rooms),
        *check_includes({file: includes_of(root, file) for file in sources}, rooms),
        *check_sizes([file for file in files if not file.startswith(TOOLS)]),
        *check_classes(root, [file for file in sources if file.endswith(".cc")]),
    ]


if __name__ == "__main__":
    faults = faults_of(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[2])
    sys.exit("\n".join(faults) or None)
