"""The benchmark's rounds and verdicts, on a made-up host whose rates switch twofold."""

import random
import unittest

from bench import report
from bench.estimates import Estimate, Verdict, estimate, student_t
from bench.host import Conditions, is_steady
from bench.rounds import Results, run_round
from bench.rows import Group


class Host:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.seconds = 0
        self.far = False

    def observe(self):
        return Conditions(self.seconds, 450 if self.far else 100, 0)

    def group(self, speed):
        luck = self.random.lognormvariate(0, 0.01)  # Of this round's processes.

        def take(milliseconds):
            self.seconds += milliseconds / 1000
            self.far ^= self.random.random() < 0.1
            return speed * luck * (0.5 if self.far else 1) * self.random.lognormvariate(0, 0.05)

        group = Group("made up")
        group.add("rate", "Gb/s", take)
        return group

    def compare(self, speed, rounds=10):
        results = Results([run_round([self.group(speed), self.group(1)], 1, self.observe)
                           for _ in range(rounds)])
        return report.judge(self.group(1), results, 2)[0]


class Judging(unittest.TestCase):
    def test_equal_builds_pass_and_one_that_is_a_tenth_slower_does_not(self):
        for seed in range(20):
            self.assertIs(Host(seed).compare(1, rounds=20).verdict(), Verdict.MET)
            self.assertIs(Host(seed).compare(0.9, rounds=20).verdict(), Verdict.MISSED)

    def test_a_build_that_is_surely_worse_and_beyond_the_tolerance_misses(self):
        for figure, bound, verdict in (((0.91, 0.85, 0.97), 0.95, Verdict.MISSED),
                                       ((0.94, 0.87, 1.01), 0.95, Verdict.UNDECIDED),
                                       ((0.96, 0.94, 0.98), 0.95, Verdict.UNDECIDED),
                                       ((1.09, 1.03, 1.15), 1.05, Verdict.MISSED),
                                       ((1.02, 1.01, 1.03), 1.05, Verdict.MET)):
            comparison = report.Comparison("", Estimate(*figure), "times", bound, bound < 1)
            self.assertIs(comparison.verdict(), verdict)

    def test_the_interval_holds_the_truth_nineteen_times_in_twenty(self):
        figures = [Host(seed).compare(0.95, rounds=5).figure for seed in range(400)]
        holding = sum(each.low <= 0.95 <= each.high for each in figures)
        self.assertAlmostEqual(holding, 380, delta=12)

    def test_an_interval_that_holds_the_bound_is_undecided(self):
        figure = estimate([[0.9], [1.0], [1.1]])
        self.assertEqual([figure.at_least(bound) for bound in (0.5, 1, 2)],
                         [Verdict.MET, Verdict.UNDECIDED, Verdict.MISSED])
        self.assertEqual([figure.at_most(bound) for bound in (0.5, 1, 2)],
                         [Verdict.MISSED, Verdict.UNDECIDED, Verdict.MET])
        self.assertIs(estimate([[9], [9], []]).at_least(1), Verdict.UNDECIDED)

    def test_students_t_is_that_of_the_tables(self):
        for degrees, expected in ((2, 4.303), (4, 2.776), (19, 2.093)):
            self.assertAlmostEqual(student_t(degrees), expected, delta=0.01 * expected)

    def test_a_host_is_not_steady_while_it_moves_the_cores_or_takes_their_time(self):
        start = Conditions(0, 100, 0)
        self.assertTrue(is_steady([start, Conditions(1, 120, 0.02)]))
        self.assertFalse(is_steady([start, Conditions(1, 450, 0), Conditions(2, 100, 0)]))
        self.assertFalse(is_steady([start, Conditions(1, 100, 0.3)]))

    def test_a_ratio_that_follows_the_cores_is_also_given_for_each_placing(self):
        host = Host(1)
        group = host.group(1.2)
        group.at_least(1, "ratio", 0, group.rival("steady", "Gb/s", lambda _: 1))
        results = Results([run_round([group], 1, host.observe) for _ in range(20)])
        close, far = report.table(group, results, 1).splitlines()[4:6]
        self.assertRegex(close, r"close together +1\.(1[7-9]|2[0-3]) times")
        self.assertRegex(far, r"far apart +0\.(5[89]|6[0-2]) times")
        self.assertNotIn("with the cores",
                         report.table(group, results.with_cores((0, 0), far=True), 1))

    def judged(self, bound, *rounds):
        """Each round has the subject's rate, and then its baselines'."""
        steady = iter(Conditions(seconds, 100, 0) for seconds in range(10_000))
        results = Results()
        for rates in rounds:
            group = Group("made up")
            group.at_least(bound, "", *(group.add("", "Gb/s", lambda _, rate=rate: rate)
                                        for rate in rates))
            results.rounds.append(run_round([group], 1, lambda: next(steady)))
        return report.judge(group, results, 1)[0]

    def test_a_target_is_held_to_the_hardest_baseline(self):
        self.assertAlmostEqual(self.judged(1, *[(6, 1, 3, 2)] * 3).figure.value, 2)
        noisy = self.judged(1, (4, 5, 1), (4, 5, 4), (4, 5, 9))
        self.assertIs(noisy.verdict(), Verdict.MISSED)

    def test_a_contender_that_stalls_meets_nothing(self):
        self.assertIs(self.judged(1, *[(0, 1)] * 19, (2, 1)).verdict(), Verdict.MISSED)
        self.assertIs(self.judged(1, *[(0, 0)] * 3).verdict(), Verdict.MISSED)
        self.assertIs(self.judged(1, (1, 0)).verdict(), Verdict.UNDECIDED)


if __name__ == "__main__":
    unittest.main()
