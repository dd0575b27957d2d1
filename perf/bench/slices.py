"""Programs that stay set up, and measure a slice of time when asked. See perf/micro/slices.h."""

import select
import signal
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack

from .processes import PATIENCE_SECONDS, Failure, Process, output_of, started
from .rows import Take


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


def sliced(process: Process, peer: Process | None = None) -> Take:
    """Waits until the program is ready. Its peer, which may spin, runs only during its slices."""
    def signal_peer(number: int) -> None:
        if peer:
            peer.send_signal(number)

    def take(milliseconds: int) -> float:
        signal_peer(signal.SIGCONT)
        figure = ask([process], milliseconds)[0]
        signal_peer(signal.SIGSTOP)
        return figure

    answers([process])
    take(1)  # The peer may have had more to set up.
    return take
