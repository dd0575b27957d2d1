#!/usr/bin/python3
"""Counts the tests in Meson's log, shows those that failed, and fails for a skip not allowed.

Usage: test/checks/summary.py TESTLOG.JSON SANITIZER_REPORTS

Meson counts programs; this counts the tests inside them. test/allowed-skips.txt lists the skips.
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ALLOWED = Path(__file__).parents[1] / "allowed-skips.txt"

# How GoogleTest, libFuzzer and `unittest --verbose` begin and pass a test.
BEGUN = re.compile(r"^\[ RUN      \]|^INFO: Seed:|^test\w+ \(\S+\)", re.M)
PASSED = re.compile(r"^\[       OK \]|^Done \d+ runs| \.\.\. ok$", re.M)
GOOGLE_SKIP = re.compile(r"^(.*)\n+\[  SKIPPED \] (\S+).*\(\d+ ms\)$", re.M)
PYTHON_SKIP = re.compile(r"^(.*) \.\.\. skipped ['\"](.*)['\"]$", re.M)

# A GoogleTest test's name and what it printed, up to the next test or the end of the program.
GOOGLE_TEST = re.compile(r"^\[ RUN +\] (\S+)\n(.*?)(?=^\[ RUN +\]|^\[-{10}\]|\Z)", re.M | re.S)
GOOGLE_NO_FAILURE = re.compile(r"\[(       OK|  SKIPPED) \]")
MAX_FAILURE_CHARACTERS = 4000

# GoogleTest's DISABLED_ tests never begin, and neither does a program that Meson counts as skipped.
DISABLED = re.compile(r"YOU HAVE (\d+ DISABLED TESTS?)")


def allowed_reasons(listing: str) -> Iterator[str]:
    """Yields the patterns of the entries whose conditions hold here."""
    for condition, patterns in re.findall(r"^if (.+)\n((?: +.+\n)+)", listing, re.M):
        if subprocess.run(condition, shell=True, capture_output=True).returncode == 0:
            yield from map(str.strip, patterns.splitlines())


def google_failures(output: str) -> list[str]:
    """Returns each failed test's name and output, for a reader who has only the end of the log."""
    return [f"FAILED: {name}\n{text[:MAX_FAILURE_CHARACTERS]}".strip()
            for name, text in GOOGLE_TEST.findall(output) if not GOOGLE_NO_FAILURE.search(text)]


def summarize(log: str, listing: str, reports: int) -> tuple[list[str], int]:
    """Returns the lines to print, and the number of failures."""
    passed, failed = 0, reports
    skips: list[tuple[str, str]] = []
    failures: list[str] = []
    for program in map(json.loads, log.splitlines()):
        output = program.get("stdout", "") + program.get("stderr", "")
        own = [(name, reason) for reason, name in GOOGLE_SKIP.findall(output)]
        own += PYTHON_SKIP.findall(output)
        passes = len(PASSED.findall(output))
        passed += passes
        failed += max(len(BEGUN.findall(output)) - passes - len(own), 0)  # Or never ended.
        failures += google_failures(program.get("stdout", ""))
        skips += own + [(program["name"], reason) for reason in DISABLED.findall(output)]
        if program["result"] == "SKIP":
            skips.append((program["name"], output.strip().rpartition("\n")[2]))

    allowed = list(allowed_reasons(listing))
    listed = [skip for skip in skips if any(re.search(each, skip[1]) for each in allowed)]
    unlisted = [skip for skip in skips if skip not in listed]
    lines = [f"skipped: {name}: {reason}" for name, reason in listed] + failures
    lines += [f"FAILED: {name} was skipped, and test/{ALLOWED.name} does not allow it: {reason}"
              for name, reason in unlisted]
    failed += len(unlisted)
    return lines + [f"{passed} passed, {failed} failed, {len(listed)} skipped"], failed


if __name__ == "__main__":
    text, failed = summarize(Path(sys.argv[1]).read_text(), ALLOWED.read_text(), int(sys.argv[2]))
    print(*text, sep="\n")
    sys.exit(failed > 0)
