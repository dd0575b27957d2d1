"""The rule for skips, on made-up logs."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from unittest import mock

import summary

LISTING = """# A comment.
if true
  no GPU$
  too slow
if false
  only root
"""

PASS = "[ RUN      ] A.Passes\n[       OK ] A.Passes (1 ms)\n"


def skip(reason: str) -> str:
    return (f"[ RUN      ] A.Skips\na.cc:1: Skipped\n{reason}\n\n[  SKIPPED ] A.Skips (0 ms)\n"
            "[  SKIPPED ] 1 test, listed below:\n[  SKIPPED ] A.Skips\n")


def log_of(stdout: str = "", stderr: str = "", result: str = "OK") -> str:
    return json.dumps({"name": "suite", "result": result, "stdout": stdout, "stderr": stderr})


def totals(log: str, listing: str = LISTING, reports: int = 0) -> str:
    return summary.summarize(log, listing, reports)[0][-1]


class SummaryTest(unittest.TestCase):
    def test_a_listed_skip_passes_and_is_named(self) -> None:
        self.assertEqual(summary.summarize(log_of(PASS + skip("no GPU")), LISTING, 0),
                         (["skipped: A.Skips: no GPU", "1 passed, 0 failed, 1 skipped"], 0))

    def test_a_skip_fails_if_it_is_unlisted_or_its_condition_is_false(self) -> None:
        for reason in ("tshark is not installed", "only root can", ""):
            self.assertEqual(totals(log_of(PASS + skip(reason))), "1 passed, 1 failed, 0 skipped")

    def test_skips_of_unittest_count(self) -> None:
        output = ("test_a (m.T.test_a) ... ok\ntest_b (m.T.test_b) ... skipped 'too slow'\n"
                  "test_c (m.T.test_c)\nIts docstring. ... skipped \"it's hard\"\n")
        self.assertEqual(totals(log_of(stderr=output)), "1 passed, 1 failed, 1 skipped")

    def test_skips_of_meson_count(self) -> None:
        log = log_of("no GPU\n", result="SKIP") + "\n" + log_of(result="SKIP")
        self.assertEqual(totals(log), "0 passed, 1 failed, 1 skipped")

    def test_a_disabled_test_fails(self) -> None:
        self.assertEqual(totals(log_of(PASS + "\n  YOU HAVE 1 DISABLED TEST\n")),
                         "1 passed, 1 failed, 0 skipped")

    def test_a_test_that_never_ended_and_a_sanitizers_report_fail(self) -> None:
        self.assertEqual(totals(log_of(PASS + "[ RUN      ] A.Hangs\n"), reports=2),
                         "1 passed, 3 failed, 0 skipped")

    def test_a_failed_or_unfinished_test_is_named_with_its_output(self) -> None:
        failure = "a.cc:1: Failure\n[  FAILED  ] A.Fails (1 ms)"
        log = log_of(f"[ RUN      ] A.Fails\n{failure}\n{PASS}[ RUN      ] A.Hangs\n")
        self.assertEqual(summary.summarize(log, LISTING, 0)[0][:-1],
                         [f"FAILED: A.Fails\n{failure}", "FAILED: A.Hangs"])

    def test_the_real_list_allows_a_download_to_be_skipped_only_if_not_asked_for(self) -> None:
        log = log_of(skip("NCCL 2 is left out; ask with test/run --nccl"))
        for prefix, expected in (("", "0 failed, 1 skipped"), ("/nccl", "1 failed, 0 skipped")):
            with mock.patch.dict(os.environ, BRAID_TEST_NCCL=prefix):
                self.assertIn(expected, totals(log, summary.ALLOWED.read_text()))

    def test_the_exit_status_tells(self) -> None:
        for output, status in ((PASS, 0), (skip("tshark is not installed"), 1)):
            with tempfile.NamedTemporaryFile("w") as log:
                print(log_of(output), file=log, flush=True)
                command = [sys.executable, summary.__file__, log.name, "0"]
                self.assertEqual(subprocess.run(command, capture_output=True).returncode, status)
