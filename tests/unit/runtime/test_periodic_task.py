"""Timers and periodic tasks, on their real threads."""

import queue
import signal
import threading
import time
import unittest

import prometheus_client

from k8s_neutron.runtime.outcome import Fatal, Outage, Problem
from k8s_neutron.runtime.periodic_task import PeriodicTask, start_timer
from k8s_neutron.runtime.process import Process
from tests.unit import samples

LONG = 30


class Task(PeriodicTask):
    """Takes one of its steps in each run, and notes the time of the run."""

    def __init__(self, *steps, coalescing_seconds=0):
        super().__init__("a-task", "The task is not done", coalescing_seconds)
        self.steps = list(steps)
        self.runs = queue.SimpleQueue()

    def _reconcile(self):
        self.runs.put(time.monotonic())
        if self.steps:
            self.steps.pop(0)()

    def next_run(self):
        return self.runs.get(timeout=LONG)


def raising(error):
    def step():
        raise error

    return step


class ProcessTestCase(unittest.TestCase):
    def setUp(self):
        samples.environment(self)
        for number in (signal.SIGTERM, signal.SIGINT):
            self.addCleanup(signal.signal, number, signal.getsignal(number))

    def run_process(self, scenario):
        """Run the scenario as the start of a process, and then stop that process."""

        def start(process):
            scenario(process)
            process.finish()
            process.stopping.wait(LONG)

        Process().run(start)


class TimerTest(ProcessTestCase):
    def test_a_failure_is_retried_and_a_fatal_one_ends_the_process(self):
        errors = [Problem("Bad", "It may pass."), KeyError("a bug"), Fatal("Gone", "It is over.")]

        def job():
            raise errors.pop(0)

        def scenario(process):
            start_timer(process, "a-timer", lambda: 0.01, job)
            process.stopping.wait(LONG)

        self.assertRaisesRegex(Fatal, "It is over", self.run_process, scenario)

    def test_a_stop_does_not_wait_for_the_job(self):
        has_begun, may_end, has_ended = (threading.Event() for _ in range(3))
        self.addCleanup(may_end.set)

        def job():
            has_begun.set()
            may_end.wait(5)
            has_ended.set()

        def scenario(process):
            start_timer(process, "a-timer", lambda: 0.01, job)
            has_begun.wait(LONG)

        self.run_process(scenario)
        self.assertEqual((True, False), (has_begun.is_set(), has_ended.is_set()))

    def test_it_repeats_and_neither_it_nor_a_task_is_in_the_metrics(self):
        runs, task = queue.SimpleQueue(), Task()

        def scenario(process):
            start_timer(process, "a-timer", lambda: 0.01, lambda: runs.put(None))
            task.enqueue()
            task.start(process)
            task.next_run()
            for _ in range(3):
                runs.get(timeout=LONG)

        self.run_process(scenario)
        self.assertNotRegex(prometheus_client.generate_latest().decode(), "a-timer|a-task")


class PeriodicTaskTest(ProcessTestCase):
    def test_a_lasting_failure_is_retried_soon_and_logged_once(self):
        task = Task(*[raising(Problem("Bad", "It lasts."))] * 2)

        def scenario(process):
            task.run_once()
            self.assertEqual("It lasts.", task.last_error)
            task.start(process)
            first, _, third = (task.next_run() for _ in range(3))
            self.assertTrue(2 <= third - first < 8, third - first)

        with self.assertLogs(level="WARNING") as logs:
            self.run_process(scenario)
        self.assertEqual(["The task is not done: It lasts."], [r.message for r in logs.records])
        self.assertIsNone(task.last_error)

    def test_a_burst_of_changes_shares_one_run(self):
        task = Task(coalescing_seconds=0.1)

        def scenario(process):
            for _ in range(50):
                task.enqueue()
            task.start(process)
            task.next_run()
            self.assertRaises(queue.Empty, task.runs.get, timeout=0.4)

        self.run_process(scenario)

    def test_no_change_cuts_short_the_pause_that_a_server_asks_for(self):
        def refuse_during_a_change():
            task.enqueue()
            raise Outage("Busy", "Come back later.", retry_after=0.5)

        task = Task(refuse_during_a_change)

        def scenario(process):
            task.enqueue()
            task.start(process)
            first = task.next_run()
            self.assertGreaterEqual(task.next_run() - first, 0.5)

        self.run_process(scenario)

    def test_a_task_that_starts_after_the_stop_does_not_run(self):
        process, task = Process(), Task()
        process.stopping.set()
        task.enqueue()
        task.start(process)
        self.assertRaises(queue.Empty, task.runs.get, timeout=0.2)
