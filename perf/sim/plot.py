"""Draws fabric.png and connections.png from the files that `braid sim --out DIR` writes."""

import csv
import json
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

Table = dict[str, list[float]]

HOPS = {
    "leaf_up": "leaf to spine",
    "spine_up": "spine to core",
    "core_down": "core to spine",
    "spine_down": "spine to leaf",
    "last_hop": "leaf to host",
}


def read_table(path: Path) -> Table:
    with path.open(newline="") as file:
        header, *rows = csv.reader(file)
    return {name: [float(row[i]) for row in rows] for i, name in enumerate(header)}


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


def main(directory: Path) -> None:
    result = json.loads((directory / "result.json").read_text(encoding="utf-8"))
    title = f"{result['scenario']}: simulated, profile {result['profile']}, seed {result['seed']}"
    for name, draw in (("fabric", draw_fabric), ("connections", draw_connections)):
        draw(title, read_table(directory / f"{name}.csv"), directory / f"{name}.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
