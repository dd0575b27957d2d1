"""Draws one or more results of `braid sweep`: plot.py IMAGE RESULT..."""

import math
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from matplotlib.ticker import FuncFormatter, NullLocator

from result_file import ESTIMATES, LATENCIES, TRANSPORTS, Point, Result, WrongFile, read_result

EXIT_USAGE = 2


def size_text(size: float) -> str:
    for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB")):
        if size % unit == 0:
            return f"{size // unit:.0f} {name}"
    return f"{size:.0f} B"


@dataclass(frozen=True)
class Setting:
    axis: str  # Empty for one that is not a number.
    tick: Callable[[Any], str]
    phrase: str


# The first that varies is the x axis, and the others tell the lines apart.
SETTINGS = {
    "loss_percent": Setting("packet loss in each direction", "{:g}%".format, "{} loss"),
    "size_bytes": Setting("message size", size_text, "{} messages"),
    "delay_us": Setting("delay added in each direction", "{:g} µs".format, "{} delay"),
    "reorder_percent": Setting("reordering in each direction", "{:g}%".format, "{} reordered"),
    "burst": Setting("the mean run of losses", "{:g}".format, "runs of {}"),
    "burst_us": Setting("the mean time of a run of losses", "{:g} µs".format, "runs of {}"),
    "qps": Setting("QPs, or TCP connections", "{:g}".format, "{} QPs"),
    "flows": Setting("flows", lambda flows: f"{flows:g}" if flows else "all", "{} flows"),
    "operation": Setting("", str, "{}"),
    "profile": Setting("", str, "{} profile"),
}
UNREMARKABLE = {
    "delay_us": 0, "reorder_percent": 0, "burst": 1, "burst_us": 0, "qps": 1, "flows": 0
}

# The verdicts that get a caption. A share of lossless that is noise is also left off its line.
NOISE = "noise"
DOUBTS = {
    NOISE: "× is noise, and no finding: it varied too much, or was faster with loss than without.",
    "no bytes on Braid": "Braid carried no bytes, so the faults cannot have touched the job.",
}
SHARE = "of_lossless_percent"
NOISE_STYLE: dict[str, Any] = {"marker": "x", "linestyle": "none", "alpha": 0.6, "clip_on": False}
HIGHEST_SHARE = 118  # A mark for noise above this is drawn here.
FULL = 0.85  # Of a link's rate, as goodput. Headers take up to a tenth.

RIVAL_COLOURS = {
    "tcp-cubic": "#d55e00",
    "tcp-bbr": "#6f6f6f",
    "roce": "#b2182b",
    "roce-4qp": "#ef8a62",
    "homa": "#7a9a01",
    "ttpoe": "#8c6d31",
    "dctcp": "#6f6f6f",
}
BRAID_COLOURS = ("#0b5fb0", "#009e73", "#8e44ad", "#e69f00", "#56b4e9", "#cc79a7", "#222222")
LARGE_MARKERS = {"tcp-cubic": 6.5, "roce": 7, "homa": 9}  # Their lines often lie under another.
MARKERS = "osD^vP"
LINE_STYLES = ("-", "--", ":", "-.")


@dataclass
class Line:
    label: str
    style: dict[str, Any]
    points: list[Point]


def phrases(point: Point, keys: list[str]) -> list[str]:
    named = [key for key in keys if point[key] is not None]
    return [SETTINGS[key].phrase.format(SETTINGS[key].tick(point[key])) for key in named]


def make_lines(results: list[Result], keys: list[str]) -> list[Line]:
    """A series has one colour in all results, and a result has one kind of line."""
    lines: dict[tuple[int, str], Line] = {}
    series: dict[str, list[str]] = {transport: [] for transport in TRANSPORTS}
    for number, result in enumerate(results):
        for point in result.points:
            transport = point["transport"]
            name = ", ".join([TRANSPORTS[transport], *phrases(point, keys)])
            if name not in series[transport]:
                series[transport].append(name)
            nth = series[transport].index(name)
            style = {
                "color": RIVAL_COLOURS.get(transport, BRAID_COLOURS[nth % len(BRAID_COLOURS)]),
                "marker": MARKERS[nth % len(MARKERS)],
                "linestyle": LINE_STYLES[number % len(LINE_STYLES)],
                "linewidth": 2.2 if transport == "braid" else 1.5,
                "zorder": 4 if transport == "braid" else 3,
                "markersize": LARGE_MARKERS.get(transport, 4.5),
                "markerfacecolor": "white" if number % 2 else None,
                "clip_on": False,
            }
            label = name if len(results) == 1 else f"{result.name}: {name}"
            lines.setdefault((number, name), Line(label, style, [])).points.append(point)
    return list(lines.values())


def band_end(point: Point, key: str, of_interval: str, of_range: str) -> float | None:
    end: float | None = point[key + of_interval]
    return end if end is not None else point[key + of_range]


def is_noise(point: Point, key: str) -> bool:
    return key == SHARE and point["verdict"] == NOISE and point["loss_percent"] > 0


class Chart:
    """The swept values are evenly spaced, since they include 0 and span decades."""

    def __init__(self, lines: list[Line], x_key: str, rate_gbps: float) -> None:
        """Only the points on a link of that rate are drawn."""
        self.x_key = x_key
        values = {point[x_key] for line in lines for point in line.points} - {None}
        self.values = sorted(values, key=lambda x: math.inf if (x_key, x) == ("flows", 0) else x)
        self.lines = [
            replace(line, points=points)
            for line in lines
            if (points := [point for point in line.points if point["rate_gbps"] == rate_gbps])
        ]

    def placed(self, line: Line) -> list[tuple[int, Point]]:
        """A point with no x, as TCP has no flows, is at every x."""
        return [
            (x, point)
            for x, value in enumerate(self.values)
            for point in line.points
            if point[self.x_key] in (value, None)
        ]

    def series(
        self, line: Line, key: str, ends: tuple[str, str] | None = None
    ) -> tuple[list[int], list[float]]:
        """The figures, or one end of their bands. One that is missing or noise is a gap."""
        def figure(point: Point) -> float:
            value: float | None = band_end(point, key, *ends) if ends else point[key]
            return math.nan if value is None or is_noise(point, key) else value

        placed = self.placed(line)
        return [x for x, _ in placed], [figure(point) for _, point in placed]

    def has(self, key: str) -> bool:
        return any(point[key] is not None for line in self.lines for point in line.points)

    def draw(self, panel: Any, key: str, title: str) -> None:
        panel.set_title(title, loc="left", fontsize=10.5, fontweight="bold")
        for line in self.lines:
            x, y = self.series(line, key)
            panel.plot(x, y, **line.style)
            if key in ESTIMATES:
                low = self.series(line, key, ("_low", "_min"))[1]
                high = self.series(line, key, ("_high", "_max"))[1]
                panel.fill_between(x, low, high, color=line.style["color"], alpha=0.14, linewidth=0)
                self.mark_gaps(panel, line, key)
        self.frame(panel, key in LATENCIES and self.has(key))
        if not self.has(key):
            panel.set_yticks([])
            why = "too few samples" if key in LATENCIES else "no figures"
            panel.text(0.5, 0.5, why, transform=panel.transAxes, ha="center", color="grey")

    def mark_gaps(self, panel: Any, line: Line, key: str) -> None:
        """Says why a line has no point: it failed, or it is noise."""
        colour = line.style["color"]
        place = {"xycoords": ("data", "axes fraction"), "xytext": (0, 6), "rotation": 90}
        look = {"textcoords": "offset points", "ha": "center", "fontsize": 8, "parse_math": False}
        for x, point in self.placed(line):
            if point["outcome"] != "measured":
                panel.annotate(point["outcome"], (x, 0), color=colour, **place, **look)
            elif point[key] is not None and is_noise(point, key):
                panel.plot(x, min(point[key], HIGHEST_SHARE), color=colour, **NOISE_STYLE)

    def frame(self, panel: Any, logarithmic: bool) -> None:
        setting = SETTINGS[self.x_key]
        step = math.ceil(len(self.values) / 9)
        ticks = range(0, len(self.values), step)
        panel.set_xticks(ticks, [setting.tick(self.values[x]) for x in ticks])
        panel.set_xlim(-0.25, len(self.values) - 0.75)
        panel.set_xlabel(setting.axis, fontsize=9, color="#444444")
        panel.tick_params(length=0, pad=6, labelsize=8.5)
        panel.grid(color="#e4e4e4")
        panel.set_axisbelow(True)
        panel.spines[["top", "right", "left"]].set_visible(False)
        if logarithmic:
            panel.set_yscale("log")
            panel.yaxis.set_major_formatter(FuncFormatter(time_text))
            panel.yaxis.set_minor_locator(NullLocator())
        else:
            panel.set_ylim(bottom=0)

    def label_first_line(self, panel: Any, key: str, pattern: str) -> None:
        """Writes Braid's figures above its line, if it has only one."""
        if sum(line.points[0]["transport"] == "braid" for line in self.lines) != 1:
            return
        line = self.lines[0]
        place = {"xytext": (0, 8), "textcoords": "offset points", "ha": "center", "zorder": 5}
        halo = withStroke(linewidth=3, foreground="white")
        look = {"color": line.style["color"], "fontsize": 9.5, "path_effects": [halo]}
        for x, y in zip(*self.series(line, key)):
            if math.isfinite(y):
                panel.annotate(pattern.format(y), (x, y), **place, **look)
        panel.set_ylim(top=1.08 * panel.get_ylim()[1])


def time_text(microseconds: float, _position: object) -> str:
    unit, name = (1e6, "s") if microseconds >= 1e6 else (1e3, "ms")
    return f"{microseconds:g} µs" if microseconds < 1e3 else f"{microseconds / unit:g} {name}"


def link_text(chart: Chart, rate_gbps: float, rates: list[float]) -> str:
    if rate_gbps > 0:
        best = max(point["goodput_gbps"] or 0 for line in chart.lines for point in line.points)
        return f", {rate_gbps:g} Gb/s link" + (", never full" if best < FULL * rate_gbps else "")
    return ", CPU or wire as the limit" if len(rates) > 1 else ""


def draw_latency(chart: Chart, panels: list[Any]) -> None:
    points = [point for line in chart.lines for point in line.points]
    sizes = {point["latency_size_bytes"] for point in points} - {None}
    subject = f"Latency of {size_text(sizes.pop())}" if len(sizes) == 1 else "Latency"
    times = [point[key] for point in points for key in LATENCIES if point[key]] or [1]
    for panel, (key, name) in zip(panels, LATENCIES.items()):
        chart.draw(panel, key, f"{subject}, {name}")
        decades = math.floor(math.log10(min(times))), math.floor(math.log10(max(times))) + 1
        panel.set_ylim(10 ** decades[0], 10 ** decades[1])


def draw_speed(chart: Chart, row: Any, is_job: bool, link: str) -> None:
    """Fills a row of the figure, for one rate of the link."""
    panels = [("goodput_gbps", "Goodput (Gb/s)"), (SHARE, "Share of its own lossless rate (%)")]
    if is_job:
        figure = ("job_figure", "The job's figure")
        panels = [
            figure if chart.has("job_figure") else ("job_seconds", "The job's time (s)"),
            (SHARE, "Lossless speed kept (%)"),
            ("needed_retransmits_percent", "Packets resent (%)"),
        ]
    for panel, (key, title) in zip(row.subplots(1, len(panels)), panels):
        chart.draw(panel, key, title + link)
        chart.label_first_line(panel, key, "{:.0f}" if key == SHARE else "{:.3g}")


def captions_of(results: list[Result], points: list[Point]) -> str:
    captions = [f"{each.name}: {each.caption}" for each in results]
    if len({each.caption for each in results}) == 1:
        captions = [results[0].caption]
    verdicts = {point["verdict"] for point in points}
    captions += [meaning for verdict, meaning in DOUBTS.items() if verdict in verdicts]
    if len({point["rate_gbps"] for point in points}) > 1 and not results[0].is_job:
        captions.append("The latencies belong to the row above them.")
    lacks_tail = any(point["goodput_gbps"] and point["latency_p999_us"] is None for point in points)
    if lacks_tail and not results[0].is_job:
        captions.append("A latency is left out where there were too few samples for it.")
    return "\n".join(captions)


def title_of(results: list[Result], x_key: str, varied: list[str]) -> str:
    first = results[0].points[0]
    others = [key for key in SETTINGS if key not in (*varied, x_key)]
    fixed = [key for key in others if first[key] != UNREMARKABLE.get(key)]
    subject = "The job" if results[0].is_job else "Goodput and latency"
    title = f"{subject} against {SETTINGS[x_key].axis.split(' in each')[0]}"
    if all(result.simulated for result in results):
        title = f"Simulated {title.lower()}"
    conditions = ", ".join(phrases(first, fixed))
    return f"{title} ({conditions})" if conditions else title


def draw(results: list[Result]) -> Any:
    is_job = results[0].is_job
    points = [point for result in results for point in result.points]
    varied = [key for key in SETTINGS if len({point[key] for point in points} - {None}) > 1]
    x_key = next((key for key in varied if SETTINGS[key].axis), "loss_percent")
    lines = make_lines(results, [key for key in varied if key != x_key])
    rates = sorted({point["rate_gbps"] for point in points}, key=lambda gbps: gbps or math.inf)

    handles = [Line2D([], [], **line.style) for line in lines]
    labels = [line.label.replace("$", r"\$") for line in lines]
    if any(is_noise(point, SHARE) for point in points):
        handles.append(Line2D([], [], color="black", **NOISE_STYLE))
        labels.append(NOISE)
    columns = 4 if len(lines) == 3 else 3  # Noise does not start a second row.

    captions = captions_of(results, points)
    heights = [
        0.25 * math.ceil(len(labels) / columns) + 0.1,
        *[3.9 if len(rates) == 1 else 3.0] * len(rates),
        *([] if is_job else [2.5]),
        0.15 * len(captions.splitlines()) + 0.15,
    ]
    figure = Figure(figsize=(12, sum(heights) + 0.4), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.07)
    legend, *rows, foot = figure.subfigures(len(heights), 1, height_ratios=heights)
    for row, rate in zip(rows, rates):
        chart = Chart(lines, x_key, rate)
        draw_speed(chart, row, is_job, link_text(chart, rate, rates))
    if not is_job:
        draw_latency(Chart(lines, x_key, rates[-1]), rows[-1].subplots(1, 3))

    figure.suptitle(title_of(results, x_key, varied), parse_math=False)
    look = {"loc": "center", "ncol": columns, "frameon": False, "handlelength": 3}
    legend.legend(handles, labels, **look)
    small = {"fontsize": 8, "color": "#555555", "parse_math": False}
    foot.text(0.5, 0.5, captions, ha="center", va="center", **small)
    return figure


def main(image: Path, paths: list[Path]) -> int:
    try:
        results = [read_result(path) for path in paths]
        if len({result.is_job for result in results}) > 1:
            raise WrongFile("a job's result cannot be drawn with one of the sweep's own traffic")
    except WrongFile as error:
        print(f"braid: {error}", file=sys.stderr)
        return EXIT_USAGE
    if len({result.name for result in results}) < len(results):
        for result, path in zip(results, paths):
            result.name = os.path.normpath(path)
    if not all(result.simulated for result in results):
        for result in results:
            result.name += " (simulated)" if result.simulated else ""
    figure = draw(results)
    image.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(image, dpi=130)
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), [Path(path) for path in sys.argv[2:]]))
