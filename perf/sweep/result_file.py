"""Reads and checks a sweep.json."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1

Point = dict[str, Any]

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

# Each has a median, a range, and with enough repeats a 95% interval.
ESTIMATES = ("goodput_gbps", "of_lossless_percent", "job_seconds", "job_figure")
LATENCIES = {"latency_p50_us": "p50", "latency_p99_us": "p99", "latency_p999_us": "p99.9"}

# The fields that a file may lack, because it is older than they are or is not of a job.
DEFAULTS: Point = {
    "burst_us": 0,
    "rate_gbps": 0,
    "reorder_percent": 0,
    "qps": 1,
    "verdict": None,
    **{name + end: None for name in ESTIMATES for end in ("_low", "_high")},
    **{name + end: None for name in ("job_seconds", "job_figure") for end in ("", "_min", "_max")},
}
NUMBERS = ("loss_percent", "delay_us", "burst", "burst_us", "rate_gbps", "reorder_percent")
OPTIONAL_NUMBERS = (
    *(name + end for name in ESTIMATES for end in ("", "_min", "_max", "_low", "_high")),
    *LATENCIES,
    *("size_bytes", "latency_size_bytes", "flows", "qps", "needed_retransmits_percent"),
)
LONGEST_QUOTE = 90


@dataclass
class Result:
    name: str
    caption: str
    simulated: bool
    is_job: bool
    points: list[Point]


class WrongFile(Exception):
    pass


def number_in(record: Any, key: str) -> float:
    value = record[key]
    if type(value) not in (int, float) or not 0 <= value < 1e30:
        raise ValueError(f"{key} is {json.dumps(value)}, and not a number from 0 up")
    return float(value)


def checked_point(stored: Point) -> Point:
    point = {**DEFAULTS, **stored}
    if point["transport"] not in TRANSPORTS:
        raise ValueError(f"the transport {point['transport']!r} is unknown")
    for key in NUMBERS:
        number_in(point, key)
    for key in OPTIONAL_NUMBERS:
        if point[key] is not None:
            number_in(point, key)
    for key in ("operation", "profile", "outcome", "verdict"):
        if not isinstance(point[key], str | None):
            raise ValueError(f"{key} is {json.dumps(point[key])}, and not a name")
    return point


def quoted(text: str) -> str:
    """The user's text, on one short line."""
    line = "".join(each if each.isprintable() else " " for each in text)
    return line if len(line) <= LONGEST_QUOTE else line[:LONGEST_QUOTE] + "…"


def place_of(document: Any) -> list[str]:
    machine, settings = document["machine"], document["settings"]
    if document.get("simulated"):
        return [f"Simulated: {settings['fabric']}", "the rivals are models"]
    daemons = len(document.get("daemons", [])) or 2
    wire = settings["wire"]
    braid = f"Braid on the lab's {wire} wire" if wire else f"Braid between {daemons} daemons"
    if "job" not in settings:
        braid += f", {settings['memory']} memory"
    if settings.get("user"):
        braid += f", run as {quoted(settings['user'])}"
    return [
        f"{machine['processor']}, {number_in(machine, 'cpus'):g} CPUs",
        braid,
        *([f"TCP on {settings['tcp_wire']}"] if settings["tcp_wire"] else []),
    ]


def method_of(document: Any, points: list[Point]) -> list[str]:
    settings = document["settings"]
    if "job" in settings:
        turns = f"runs of {quoted(' '.join(settings['job']['command']))}"
    else:
        turns = f"× {number_in(settings, 'goodput_seconds'):g} s"
    measured = [point for point in points if point["goodput_gbps"] is not None]
    counts = sorted({number_in(point, "repeats") for point in measured})
    repeats = f"{counts[0]:g}" if len(counts) == 1 else f"{counts[0]:g} to {counts[-1]:g}"
    bands = {"range" if point["goodput_gbps_low"] is None else "95% interval" for point in measured}
    return [
        f"median and {' or '.join(sorted(bands))} of {repeats} {turns}",
        *([] if document["status"] == "complete" else [f"this sweep is {document['status']}"]),
    ]


def read_result(path: Path) -> Result:
    path = path / "sweep.json" if path.is_dir() else path
    try:
        document = json.loads(path.read_bytes())
        if not isinstance(document, dict) or document.get("format") != "braid-sweep":
            raise ValueError("it is not a result of `braid sweep`")
        if document["version"] != FORMAT_VERSION:
            raise ValueError(f"its format is version {document['version']!r}, not {FORMAT_VERSION}")
        points = [checked_point(point) for point in document["points"]]
        if all(point["goodput_gbps"] is None for point in points):
            raise ValueError("it has no point where anything moved")
        name = path.resolve().parent.name if path.name == "sweep.json" else path.stem
        lines = (place_of(document), method_of(document, points))
        caption = "\n".join("  ·  ".join(parts) for parts in lines)
        is_job = "job" in document["settings"]
        return Result(name, caption, bool(document.get("simulated")), is_job, points)
    except OSError as error:
        raise WrongFile(f"{path}: {error.strerror}") from error
    except KeyError as error:
        raise WrongFile(f"{path}: the field {error} is missing") from error
    except json.JSONDecodeError as error:
        raise WrongFile(f"{path}: it is not JSON: {error}") from error
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise WrongFile(f"{path}: {error}") from error
