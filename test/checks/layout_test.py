"""Each rule of the layout, on a made-up tree that breaks it."""

import tempfile
import unittest
from pathlib import Path

import layout

PAGE = f"""Text before the table.

{layout.HEADING}
|---|---|---|---|
| `include/` | programs | headers | |
| `transport/` | any thread | the `engine` | `include/` |
| `drivers/os/` | any thread | Linux | `transport/` |
| `drivers/os/bare/` | programs | the C library | nothing |
| `apps/` | the daemon | programs | `drivers/os/`, `drivers/os/bare/` |

| Another | table |
"""

TREE = {
    layout.PAGE: PAGE,
    "include/braid/verbs.h": "",
    "transport/engine.h": '#include <vector>\n#include "braid/verbs.h"\n',
    "transport/engine.cc": '#include "transport/engine.h"\nnamespace a {\nvoid Engine::run() {}\n',
    "drivers/os/poller.h": '#include "transport/engine.h"\n',
    "drivers/os/bare/fd.h": "",
    "apps/tool/main.cc": '#include "drivers/os/bare/fd.h"\n#include "transport/engine.h"\n',
}


def faults_with(changes: dict[str, str]) -> list[str]:
    with tempfile.TemporaryDirectory() as root:
        for name, text in (TREE | changes).items():
            (Path(root) / name).parent.mkdir(parents=True, exist_ok=True)
            (Path(root) / name).write_text(text)
        return layout.faults_of(Path(root))


class LayoutTest(unittest.TestCase):
    def assert_one_fault(self, changes: dict[str, str], pattern: str) -> None:
        faults = faults_with(changes)
        self.assertEqual(len(faults), 1, faults)
        self.assertRegex(faults[0], pattern)

    def test_a_sound_tree_passes(self) -> None:
        self.assertEqual(faults_with({}), [])

    def test_an_include_against_the_table_fails_however_it_is_spelt(self) -> None:
        for name in ('"drivers/os/bare/fd.h"', "<drivers/os/bare/fd.h>",
                     '"../../drivers/os/bare/fd.h"'):
            self.assert_one_fault({"transport/new/a.h": f"#include {name}\n"},
                                  "new/a.h includes drivers/os/bare/fd.h, which transport/ may not")

    def test_a_subfolder_with_a_row_does_not_follow_its_parent(self) -> None:
        self.assert_one_fault({"drivers/os/bare/fd.h": '#include "transport/engine.h"\n'},
                              "which drivers/os/bare/ may not")

    def test_nothing_may_include_a_file_that_is_in_no_room(self) -> None:
        self.assert_one_fault({"test/fake.h": "", "apps/a.cc": '#include "test/fake.h"\n'},
                              "includes test/fake.h")

    def test_a_source_file_must_be_in_a_room(self) -> None:
        self.assert_one_fault({"drivers/new/a.c": ""}, "drivers/new/a.c is in no room")

    def test_the_table_names_only_folders_and_rooms_and_has_no_circle(self) -> None:
        for allowed, pattern in (("`drivers/` |", "drivers/, which has no row"),
                                 ("|\n| `gone/` | | | |", "gone/ has a row, and is not a folder"),
                                 ("`apps/` |", "a circle among the rows")):
            self.assert_one_fault({layout.PAGE: PAGE.replace("nothing |", allowed)}, pattern)

    def test_a_circle_among_files_fails(self) -> None:
        self.assert_one_fault(
            {"apps/a.h": '#include "apps/b.h"\n', "apps/b.h": '#include "apps/a.h"\n'},
            "among files: apps/a.h -> apps/b.h -> apps/a.h")

    def test_a_circle_among_folders_fails_within_one_room(self) -> None:
        self.assert_one_fault(
            {"transport/a.h": '#include "transport/qp/b.h"\n',
             "transport/qp/b.h": '#include "transport/engine.h"\n'},
            "among folders: transport -> transport/qp -> transport")

    def test_a_folder_holds_25_files_and_no_more(self) -> None:
        files = {f"apps/full/{number}.h": "" for number in range(25)}
        self.assertEqual(faults_with(files), [])
        self.assert_one_fault(files | {"apps/full/meson.build": ""}, "apps/full has 26 files")

    def test_a_class_in_two_files_fails(self) -> None:
        for member in ("Engine::Engine(int a)\n    : a_(a) {}", "Engine::~Engine() = default;",
                       "const Qp::State* Engine::find(int a) const {}",
                       "std::vector<int>\nEngine::all() {}", "[[noreturn]] void Engine::end() {}",
                       "bool Engine::operator==(const Engine& other) const {}"):
            self.assert_one_fault({"transport/more.cc": f"namespace a {{\n{member}\n"},
                                  "a::Engine are defined in transport/engine.cc and transport/more")

    def test_a_call_a_nested_class_or_a_namesake_is_no_second_file(self) -> None:
        for text in ("namespace a {\nvoid f() {\n  Engine::run();\n}",
                     "namespace a {\nconst int kLimit = Engine::limit();",
                     "namespace a {\nEngine::State state_of(int a) {}",
                     "namespace a {\nvoid Engine::Timer::run() {}",
                     "namespace b {\nvoid Engine::run() {}"):
            self.assertEqual(faults_with({"transport/more.cc": text}), [], text)
