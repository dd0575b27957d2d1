"""The benchmark's group `workers`, with the cores shared. No rate is judged here."""

import os
import tempfile
import unittest
from contextlib import ExitStack
from pathlib import Path

from bench import topology
from bench.build import OWN_TREE, deployed
from bench.groups.workers import ORDINARY, SHAREABLE, Plan, Rows


class Planning(unittest.TestCase):
    def test_a_core_counts_once_and_cores_that_share_a_cache_are_adjacent(self):
        with tempfile.TemporaryDirectory() as sysfs:
            for cpu in range(8):
                for path, text in (("topology/thread_siblings_list", f"{cpu % 4},{cpu % 4 + 4}"),
                                   ("cache/index3/id", str(cpu % 2))):
                    file = Path(sysfs, f"cpu{cpu}", path)
                    file.parent.mkdir(parents=True)
                    file.write_text(text)
            self.assertEqual(topology.whole_cores(range(1, 8), Path(sysfs)), [2, 4, 1, 3])

    def test_every_thread_has_a_core_of_its_own(self):
        for cores, shareable, ordinary in ((2, [], []), (3, [1], []), (9, [1, 2, 4], [1, 2]),
                                           (16, [1, 2, 4, 7], [1, 2, 3]),
                                           (96, [1, 2, 4, 8], [1, 2, 4, 8])):
            plan = Plan(range(cores))
            self.assertEqual((plan.counts(SHAREABLE), plan.counts(ORDINARY)), (shareable, ordinary))
        plan = Plan(range(9))
        self.assertEqual((plan.pairs(2), list(plan.program_cpus(2))),
                         ([(0, 1), (2, 3)], [4, 5, 6, 7, 8]))

    def test_rows_that_do_not_fit_are_named(self):
        self.assertIn("4 workers with ordinary memory: that takes 17 whole cores, and there are 16",
                      Plan(range(16)).skips())
        self.assertEqual(Plan(range(33)).skips(),
                         ["more than 8 workers: the wire has no more queues"])


class Running(unittest.TestCase):
    def test_every_worker_carries_packets_and_hands_off_only_those_of_shifted_qps(self):
        if os.environ.get("BRAID_TEST_BUILD", str(OWN_TREE)) != str(OWN_TREE):
            self.skipTest("it measures only build/")
        cpus = sorted(os.sched_getaffinity(0))
        # Each node's first two workers are on different CPUs, so that two workers can be pinned.
        plan = Plan([cpus[(at + at // 2) % len(cpus)] for at in range(9)], mebibytes=1,
                    message_kibibytes=16)
        with ExitStack() as stack:
            rows = Rows(stack.enter_context(deployed(OWN_TREE)), stack, plan)
            rows.add_rate(2, ORDINARY, qps=2)
            rows.add_rate(4, SHAREABLE, qps=4, shifted=True)
            figures = [(measure.label, measure.take(1)) for measure in rows.group.measures]
            pinned = [worker["cpu"] for worker in rows.nodes[2].device(0)["workers"]]
            # A daemon that rests must not spin.
            for daemon in rows.nodes[4].processes:
                self.assertTrue(os.WIFSTOPPED(os.waitpid(daemon.pid, os.WUNTRACED)[1]))

        self.assertEqual([figure > 0 for label, figure in figures if "least busy" in label],
                         [True, True])
        self.assertEqual([figure > 50 for label, figure in figures if "those handed off" in label],
                         [False, True])
        if len(cpus) > 1:
            self.assertEqual(pinned, [first for first, _ in plan.pairs(2)])


if __name__ == "__main__":
    unittest.main()
