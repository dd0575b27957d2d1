"""Programs that stay set up, and measure a slice of time when asked. See perf/micro/slices.h."""

from __future__ import annotations

import select
import signal
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from .processes import PATIENCE_SECONDS, Failure, Process, output_of, started
from .rows import Take


class Ends(NamedTuple):
    measuring: Process
    peer: Process | None = None  # It may spin, so it runs only during slices.


def start(stack: ExitStack, command: list[str]) -> Process:
    return stack.enter_context(started(command, stdin=subprocess.PIPE))


def answers(processes: Sequence[Process]) -> list[str]:
    """A line from each. One that fails is reported at once, since the others may wait for it."""
    waiting = {process.stdout: process for process in processes if process.stdout}
    lines = {}
    while waiting:
        ready = select.select(list(waiting), [], [], PATIENCE_SECONDS)[0]
        if not ready:
            raise Failure(f"{next(iter(waiting.values())).args!r} does not answer")
        process = waiting.pop(ready[0])
        lines[process] = ready[0].readline()
        if not lines[process]:
            raise Failure(output_of(process) or f"{process.args!r} has ended")
    return [lines[process] for process in processes]


def ask_for_lines(processes: Sequence[Process], milliseconds: int) -> list[str]:
    """Has them all run one slice, at the same time."""
    for process in processes:
        print(milliseconds, file=process.stdin, flush=True)
    return answers(processes)


def ask(processes: Sequence[Process], milliseconds: int) -> list[float]:
    return [float(line) for line in ask_for_lines(processes, milliseconds)]


def together(contenders: Sequence[Ends]) -> Take:
    """Waits until the programs are ready. A slice runs them all at once, and adds their figures."""
    measuring = [each.measuring for each in contenders]
    peers = [each.peer for each in contenders if each.peer]

    def signal_peers(number: int) -> None:
        for peer in peers:
            peer.send_signal(number)

    def take(milliseconds: int) -> float:
        signal_peers(signal.SIGCONT)
        figure = sum(ask(measuring, milliseconds))
        signal_peers(signal.SIGSTOP)
        return figure

    answers(measuring)
    take(1)  # The peers may have had more to set up.
    return take


def sliced(process: Process) -> Take:
    return together([Ends(process)])
