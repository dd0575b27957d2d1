"""Draws the plots of the files that `braid sim --out DIR` writes."""

import csv
import json
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator

Table = dict[str, list[float]]

HOPS = {
    "leaf_up": "leaf to spine",
    "spine_up": "spine to core",
    "core_down": "core to spine",
    "spine_down": "spine to leaf",
    "last_hop": "leaf to host",
}

# What a comparison shows first, with the decimals of each.
BARS = {
    "one_packet_slowdown_p99": 2,
    "long_slowdown_p50": 2,
    "finish_us": 0,
    "bystander_gbps": 0,
    "goodput_gbps": 0,
    "queue_p99_bytes": 0,
    "retransmit_fraction": 4,
}


def read_table(path: Path) -> Table:
    with path.open(newline="") as file:
        header, *rows = csv.reader(file)
    return {name: [float(row[i]) for row in rows] for i, name in enumerate(header)}


def read_tables(path: Path) -> dict[str, Table]:
    """One for each contender."""
    tables: dict[str, Table] = {}
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            table = tables.setdefault(row.pop("contender"), {})
            for name, cell in row.items():
                table.setdefault(name, []).append(float(cell))
    return tables


def make_panels(title: str, labels: list[str]) -> tuple[Any, Any]:
    figure = Figure(figsize=(10, 2.6 * len(labels) + 0.6), layout="constrained")
    figure.suptitle(title, parse_math=False)
    panels = figure.subplots(len(labels), sharex=True)
    for panel, label in zip(panels, labels):
        panel.set_ylabel(label)
        panel.grid(alpha=0.3)
    panels[-1].set_xlabel("virtual time (µs)")
    return figure, panels


def save(figure: Any, path: Path) -> None:
    for panel in figure.axes:
        panel.set_xlim(left=0)
        panel.set_ylim(0, max(1.0, 1.08 * panel.dataLim.y1))
        if panel.get_legend_handles_labels()[0]:
            panel.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)
    figure.savefig(path, dpi=110)


def draw_fabric(title: str, table: Table, path: Path) -> None:
    figure, (rate, queues, resent) = make_panels(
        title, ["payload (Gb/s)", "deepest queue (KiB)", "retransmitted (%)"]
    )
    time = table["time_us"]
    rate.plot(time, table["capacity_gbps"], "--", color="grey", label="capacity")
    rate.plot(time, table["goodput_gbps"], linewidth=1, label="goodput")
    for hop, label in HOPS.items():
        depths = table[f"queue_{hop}_bytes"]
        if any(depths):
            queues.plot(time, [depth / 1024 for depth in depths], linewidth=1, label=label)
    counts = zip(table["retransmits"], table["data_packets"])
    resent.plot(time, [100 * again / max(sent, 1) for again, sent in counts], linewidth=1)
    save(figure, path)


def draw_connections(title: str, table: Table, path: Path) -> None:
    figure, (rate, window) = make_panels(title, ["goodput (Gb/s)", "window (packets)"])
    count = int(max(table["connection"], default=-1)) + 1
    for connection in range(count):
        own = {name: column[connection::count] for name, column in table.items()}
        rate.plot(own["time_us"], own["goodput_gbps"], linewidth=1)
        window.plot(own["time_us"], own["window_packets"], linewidth=1)
    rate.set_title(f"a line for each of the first {count} connections", fontsize="small")
    save(figure, path)


def look(index: int) -> dict[str, Any]:
    return {"color": f"C{index % 10}", "linestyle": "-" if index < 10 else "--"}


def draw_slowdowns(panels: Any, tables: dict[str, Table]) -> None:
    for panel, percentile in zip(panels, ("p50", "p99")):
        for index, (name, table) in enumerate(tables.items()):
            panel.plot(table[f"slowdown_{percentile}"], marker="o", label=name, **look(index))
            sizes = [EngFormatter(unit="B", places=0)(size) for size in table["longest_bytes"]]
            panel.set_xticks(range(len(sizes)), sizes, fontsize=7.5)
        panel.set(title=f"slowdown, {percentile}", yscale="log")
        panel.set_xlabel("each tenth of the messages, by its longest")
        panel.yaxis.set_major_formatter("{x:g}")
        panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        panel.yaxis.set_minor_formatter("")


def draw_goodputs(panels: Any, tables: dict[str, Table]) -> None:
    for index, (name, table) in enumerate(tables.items()):
        # A sample is a round trip, which is too short to tell noisy lines apart.
        step = len(table["time_us"]) // 150 + 1
        starts = range(0, len(table["time_us"]), step)
        time = [table["time_us"][start:][:step][-1] for start in starts]
        rate = [fmean(table["goodput_gbps"][start:][:step]) for start in starts]
        deepest: list[float] = [max(row) for row in zip(*(table[f"queue_{h}_bytes"] for h in HOPS))]
        queue = [max(deepest[start:][:step]) / 1024 for start in starts]
        for panel, values in zip(panels, (rate, queue)):
            panel.plot(time, values, linewidth=1.2, label=name, **look(index))
    for panel, title in zip(panels, ("goodput (Gb/s)", "deepest queue (KiB)")):
        panel.set(title=title, xlabel="virtual time (µs)", xlim=(0, None))
        panel.set_ylim(0, max(1.0, 1.08 * panel.dataLim.y1))


def draw_bars(panels: Any, names: list[str], metrics: dict[str, float]) -> None:
    """The first few of BARS that any contender has."""
    known = [bar for bar in BARS if any(f"{name}.{bar}" in metrics for name in names)]
    for panel, metric in zip(panels, known):
        values = [metrics.get(f"{name}.{metric}") for name in names]
        colours = [look(index)["color"] for index in range(len(names))]
        bars = panel.barh(names, [value or 0 for value in values], color=colours)
        labels = ["none" if value is None else f"{value:,.{BARS[metric]}f}" for value in values]
        panel.bar_label(bars, labels, padding=3, fontsize="small")
        panel.set(title=metric, xticks=[], xlim=(0, 1.3 * max(1e-9, panel.dataLim.x1)))
        panel.invert_yaxis()
        panel.spines[["top", "right", "bottom"]].set_visible(False)


def draw_comparison(title: str, result: Any, directory: Path) -> None:
    names = [each["name"] for each in result.get("contenders", [])]
    heights = [0.28 * len(names) + 0.6, 4] if names else [4]
    figure = Figure(figsize=(12, sum(heights) + 0.8), layout="constrained")
    figure.suptitle(title, parse_math=False)
    rows = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    if names:
        draw_bars(rows[0].subplots(1, 3), names, result["metrics"])
    panels = rows[-1].subplots(1, 2)
    if "unfinished_messages" in result["metrics"]:
        draw_slowdowns(panels, read_tables(directory / "slowdown.csv"))
    else:
        draw_goodputs(panels, read_tables(directory / "contenders.csv"))
    for panel in panels:
        panel.grid(alpha=0.3)
    if panels[1].get_lines():
        panels[1].legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)
    figure.savefig(directory / "comparison.png", dpi=100)


def main(directory: Path) -> None:
    result = json.loads((directory / "result.json").read_text(encoding="utf-8"))
    hosts = f"profile {result['profile']}" if result["profile"] else result["transport"]
    title = f"{result['scenario']}: simulated, {hosts}, seed {result['seed']}"
    for name, draw in (("fabric", draw_fabric), ("connections", draw_connections)):
        draw(title, read_table(directory / f"{name}.csv"), directory / f"{name}.png")
    if "contenders" in result:
        title = f"{result['scenario']}: simulated, seed {result['seed']}"
    if "contenders" in result or "unfinished_messages" in result["metrics"]:
        draw_comparison(title, result, directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
