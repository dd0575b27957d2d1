"""Draws one or more results of `braid sweep`: plot.py IMAGE RESULT..."""

import json
import math
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.ticker import FuncFormatter, NullLocator

FORMAT_VERSION = 1
EXIT_USAGE = 2

Point = dict[str, Any]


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
    "burst": Setting("the mean run of losses", "{:g}".format, "runs of {}"),
    "burst_us": Setting("the mean time of a run of losses", "{:g} µs".format, "runs of {}"),
    "flows": Setting("flows", lambda flows: f"{flows:g}" if flows else "all", "{} flows"),
    "operation": Setting("", str, "{}"),
    "profile": Setting("", str, "{} profile"),
}
UNREMARKABLE = {"delay_us": 0, "burst": 1, "burst_us": 0, "flows": 0}

TRANSPORTS = {
    "braid": "Braid",
    "tcp-cubic": "TCP CUBIC",
    "tcp-bbr": "TCP BBR",
    "roce": "RoCEv2",
    "roce-4qp": "RoCEv2, 4 QPs",
    "homa": "Homa",
    "ttpoe": "TTPoE",
    "dctcp": "DCTCP",
}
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

BANDS = ("goodput_gbps", "of_lossless_percent")
FIGURES = (
    *(band + end for band in BANDS for end in ("", "_min", "_max")),
    *(f"latency_{percentile}_us" for percentile in ("p50", "p99", "p999")),
    "latency_size_bytes",
)


@dataclass
class Result:
    name: str
    caption: str
    simulated: bool
    points: list[Point]


@dataclass
class Line:
    label: str
    style: dict[str, Any]
    points: list[Point]


class WrongFile(Exception):
    pass


def number_in(record: Any, key: str) -> float:
    value = record[key]
    if type(value) not in (int, float) or not 0 <= value < 1e15:
        raise ValueError(f"{key} is {json.dumps(value)}, and not a number from 0 up")
    return float(value)


def check_point(point: Point) -> None:
    if point["transport"] not in TRANSPORTS:
        raise ValueError(f"the transport {point['transport']!r} is unknown")
    point.setdefault("burst_us", 0)  # The first release has no such field.
    for key in ("loss_percent", "size_bytes", "delay_us", "burst", "burst_us"):
        number_in(point, key)
    for key in ("flows", *FIGURES):
        if point[key] is not None:
            number_in(point, key)
    for key in ("operation", "profile"):
        if not isinstance(point[key], str | None):
            raise ValueError(f"{key} is {json.dumps(point[key])}, and not a name")


def caption_of(document: Any) -> str:
    machine, settings = document["machine"], document["settings"]
    repeats, seconds = number_in(settings, "repeats"), number_in(settings, "goodput_seconds")
    if document.get("simulated"):
        parts = [f"Simulated: {settings['fabric']}", "the rivals are models"]
    else:
        wire = settings["wire"]
        where = f"on the lab's {wire} wire" if wire else "between two daemons"
        parts = [
            f"{machine['processor']}, {number_in(machine, 'cpus'):g} CPUs",
            f"Braid {where}, {settings['memory']} memory",
            *([f"TCP on {settings['tcp_wire']}"] if settings["tcp_wire"] else []),
        ]
    parts += [
        f"median and range of {repeats:g} × {seconds:g} s",
        *([] if document["status"] == "complete" else [f"this sweep is {document['status']}"]),
    ]
    return "  ·  ".join(parts)


def read_result(path: Path) -> Result:
    path = path / "sweep.json" if path.is_dir() else path
    try:
        document = json.loads(path.read_bytes())
        if not isinstance(document, dict) or document.get("format") != "braid-sweep":
            raise ValueError("it is not a result of `braid sweep`")
        if document["version"] != FORMAT_VERSION:
            raise ValueError(f"its format is version {document['version']!r}, not {FORMAT_VERSION}")
        for point in document["points"]:
            check_point(point)
        if all(point["goodput_gbps"] is None for point in document["points"]):
            raise ValueError("it has no point where anything moved")
        name = path.resolve().parent.name if path.name == "sweep.json" else path.stem
        simulated = bool(document.get("simulated"))
        return Result(name, caption_of(document), simulated, document["points"])
    except OSError as error:
        raise WrongFile(f"{path}: {error.strerror}") from error
    except KeyError as error:
        raise WrongFile(f"{path}: the field {error} is missing") from error
    except json.JSONDecodeError as error:
        raise WrongFile(f"{path}: it is not JSON: {error}") from error
    except (ValueError, TypeError, RecursionError) as error:
        raise WrongFile(f"{path}: {error}") from error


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


class Chart:
    """The swept values are evenly spaced, since they include 0 and span decades."""

    def __init__(self, lines: list[Line], x_key: str) -> None:
        self.lines, self.x_key = lines, x_key
        values = {point[x_key] for line in lines for point in line.points} - {None}
        self.values = sorted(values, key=lambda x: math.inf if (x_key, x) == ("flows", 0) else x)

    def series(self, line: Line, key: str) -> tuple[list[int], list[float]]:
        """A point with no figure is a gap. One with no x, as TCP has no flows, is at every x."""
        found = {
            x: math.nan if point[key] is None else point[key]
            for point in line.points
            for x, value in enumerate(self.values)
            if point[self.x_key] in (value, None)
        }
        return sorted(found), [found[x] for x in sorted(found)]

    def has(self, key: str) -> bool:
        return any(point[key] is not None for line in self.lines for point in line.points)

    def draw(self, panel: Any, key: str, title: str, logarithmic: bool = False) -> None:
        panel.set_title(title, loc="left", fontsize=10.5, fontweight="bold")
        for line in self.lines:
            x, y = self.series(line, key)
            panel.plot(x, y, label=line.label, **line.style)
            if key in BANDS:
                low, high = (self.series(line, key + end)[1] for end in ("_min", "_max"))
                panel.fill_between(x, low, high, color=line.style["color"], alpha=0.14, linewidth=0)
        self.frame(panel, logarithmic and self.has(key))
        if not self.has(key):
            panel.set_yticks([])
            why = "no lossless point" if key in BANDS else "too few samples"
            panel.text(0.5, 0.5, why, transform=panel.transAxes, ha="center", color="grey")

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
        line = self.lines[0]
        place = {"xytext": (0, 8), "textcoords": "offset points", "ha": "center", "zorder": 5}
        halo = withStroke(linewidth=3, foreground="white")
        look = {"color": line.style["color"], "fontsize": 9.5, "path_effects": [halo]}
        for x, y in zip(*self.series(line, key)):
            if math.isfinite(y):
                panel.annotate(pattern.format(y), (x, y), **place, **look)
        panel.set_ylim(top=1.05 * panel.get_ylim()[1])


def time_text(microseconds: float, _position: object) -> str:
    unit, name = (1e6, "s") if microseconds >= 1e6 else (1e3, "ms")
    return f"{microseconds:g} µs" if microseconds < 1e3 else f"{microseconds / unit:g} {name}"


def draw_latency(chart: Chart, panels: list[Any], points: list[Point]) -> None:
    sizes = {point["latency_size_bytes"] for point in points} - {None}
    subject = f"Latency of {size_text(sizes.pop())}" if len(sizes) == 1 else "Latency"
    percentiles = {"latency_p50_us": "p50", "latency_p99_us": "p99", "latency_p999_us": "p99.9"}
    times = [point[key] for point in points for key in percentiles if point[key]] or [1]
    for panel, (key, name) in zip(panels, percentiles.items()):
        chart.draw(panel, key, f"{subject}, {name}", logarithmic=True)
        decades = math.floor(math.log10(min(times))), math.floor(math.log10(max(times))) + 1
        panel.set_ylim(10 ** decades[0], 10 ** decades[1])


def draw(results: list[Result]) -> Any:
    points = [point for result in results for point in result.points]
    varied = [key for key in SETTINGS if len({point[key] for point in points} - {None}) > 1]
    x_key = next((key for key in varied if SETTINGS[key].axis), "loss_percent")
    chart = Chart(make_lines(results, [key for key in varied if key != x_key]), x_key)

    captions = [f"{each.name}: {each.caption}" for each in results]
    if len({each.caption for each in results}) == 1:
        captions = [results[0].caption]
    if any(point["goodput_gbps"] and point["latency_p999_us"] is None for point in points):
        captions.append("A latency is left out where there were too few samples for it.")
    legend_rows = math.ceil(len(chart.lines) / 3)
    heights = [0.25 * legend_rows + 0.1, 3.9, 2.5, 0.18 * len(captions) + 0.1]
    figure = Figure(figsize=(12, sum(heights) + 0.4), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.07)
    legend, top, bottom, foot = figure.subfigures(4, 1, height_ratios=heights)

    rate, share = top.subplots(1, 2)
    chart.draw(rate, "goodput_gbps", "Goodput (Gb/s)")
    chart.draw(share, "of_lossless_percent", "Goodput, as a share of its own lossless rate (%)")
    if sum(line.points[0]["transport"] == "braid" for line in chart.lines) == 1:
        chart.label_first_line(rate, "goodput_gbps", "{:.3g}")
        chart.label_first_line(share, "of_lossless_percent", "{:.0f}")
    draw_latency(chart, bottom.subplots(1, 3), points)

    fixed = [
        key
        for key in SETTINGS
        if key not in (*varied, x_key) and points[0][key] != UNREMARKABLE.get(key)
    ]
    title = f"Goodput and latency against {SETTINGS[x_key].axis.split(' in each')[0]}"
    if all(result.simulated for result in results):
        title = f"Simulated {title.lower()}"
    conditions = ", ".join(phrases(points[0], fixed))
    figure.suptitle(f"{title} ({conditions})" if conditions else title, parse_math=False)
    labels = [line.label.replace("$", r"\$") for line in chart.lines]
    legend.legend(rate.get_lines(), labels, loc="center", ncol=3, frameon=False, handlelength=3)
    small = {"fontsize": 8, "color": "#555555", "parse_math": False}
    foot.text(0.5, 0.5, "\n".join(captions), ha="center", va="center", **small)
    return figure


def main(image: Path, paths: list[Path]) -> int:
    try:
        results = [read_result(path) for path in paths]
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
