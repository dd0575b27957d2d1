#!/usr/bin/python3
"""Counts the tests in Meson's log, and fails for a skip that is not allowed.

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

# GoogleTest's DISABLED_ tests never begin, and neither does a program that Meson counts as skipped.
DISABLED = re.compile(r"YOU HAVE (\d+ DISABLED TESTS?)")


def allowed_reasons(listing: str) -> Iterator[str]:
    """Yields the patterns of the entries whose conditions hold here."""
    for condition, patterns in re.findall(r"^if (.+)\n((?: +.+\n)+)", listing, re.M):
        if subprocess.run(condition, shell=True, capture_output=True).returncode == 0:
            yield from map(str.strip, patterns.splitlines())


def summarize(log: str, listing: str, reports: int) -> tuple[list[str], int]:
    """Returns the lines to print, and the number of failures."""
    passed, failed = 0, reports
    skips: list[tuple[str, str]] = []
    for program in map(json.loads, log.splitlines()):
        output = program.get("stdout", "") + program.get("stderr", "")
        own = [(name, reason) for reason, name in GOOGLE_SKIP.findall(output)]
        own += PYTHON_SKIP.findall(output)
        passes = len(PASSED.findall(output))
        passed += passes
        failed += max(len(BEGUN.findall(output)) - passes - len(own), 0)  # Or never ended.
        skips += own + [(program["name"], reason) for reason in DISABLED.findall(output)]
        if program["result"] == "SKIP":
            skips.append((program["name"], output.strip().rpartition("\n")[2]))

    allowed = list(allowed_reasons(listing))
    listed = [skip for skip in skips if any(re.search(each, skip[1]) for each in allowed)]
    unlisted = [skip for skip in skips if skip not in listed]
    lines = [f"skipped: {name}: {reason}" for name, reason in listed]
    lines += [f"FAILED: {name} was skipped, and test/{ALLOWED.name} does not allow it: {reason}"
              for name, reason in unlisted]
    failed += len(unlisted)
    return lines + [f"{passed} passed, {failed} failed, {len(listed)} skipped"], failed


if __name__ == "__main__":
    text, failures = summarize(Path(sys.argv[1]).read_text(), ALLOWED.read_text(), int(sys.argv[2]))
    print(*text, sep="\n")
    sys.exit(failures > 0)
