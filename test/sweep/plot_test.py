"""What the plot of `braid sweep` shows, read from its panels."""

import json
import math
import unittest
from pathlib import Path
from typing import Any

from plot import draw
from result_file import LATENCIES, Result, read_result

FIRST_RELEASE = Path(__file__).with_name("first-release.json")


def panels_of(result: Result) -> dict[str, Any]:
    return {panel.get_title("left"): panel for panel in draw([result]).axes}


def figures_in(panel: Any) -> list[float]:
    return sorted(y for line in panel.lines for y in line.get_ydata() if math.isfinite(y))


class PlotTest(unittest.TestCase):
    def test_a_file_of_the_first_release_is_drawn_whole(self) -> None:
        stored = json.loads(FIRST_RELEASE.read_text())["points"]
        panels = panels_of(read_result(FIRST_RELEASE)).values()
        keys = ("goodput_gbps", "of_lossless_percent", *LATENCIES)
        for panel, key in zip(panels, keys, strict=True):
            figures = sorted(point[key] for point in stored if point[key] is not None)
            self.assertEqual(figures_in(panel), figures, key)

    def test_each_link_has_its_curve_and_noise_is_no_figure(self) -> None:
        result = read_result(FIRST_RELEASE)
        result.points = [point for point in result.points if point["transport"] == "braid"]
        result.points += [{**point, "rate_gbps": 8} for point in result.points]
        result.points[1].update(of_lossless_percent=171, verdict="noise")
        panels = panels_of(result)
        link = panels["Share of its own lossless rate (%), 8 Gb/s link"]
        cpu = panels["Share of its own lossless rate (%), CPU or wire as the limit"]
        self.assertEqual([line.get_marker() for line in link.lines], ["o"])
        self.assertEqual([line.get_marker() for line in cpu.lines], ["o", "x"])
        self.assertEqual([text.get_text() for text in cpu.texts], ["100"])
        self.assertLess(max(figures_in(cpu)), 171)

    def test_a_link_that_nothing_filled_says_so(self) -> None:
        result = read_result(FIRST_RELEASE)
        result.points = [{**point, "rate_gbps": 400} for point in result.points]
        self.assertIn("Goodput (Gb/s), 400 Gb/s link, never full", panels_of(result))
