import unittest

from k8s_neutron.kube.events import EventRecorder
from k8s_neutron.kube.pod import Pod
from k8s_neutron.runtime.outcome import Outage
from tests.fakes.kube import FakeKube

POD = Pod("default", "a" * 199 + "-" + "b" * 53, "uid")


class EventsTest(unittest.TestCase):
    def setUp(self):
        self.kube = FakeKube()
        self.events = EventRecorder(self.kube)

    def say(self, *messages):
        for message in messages:
            self.events.warn(POD.subject, "Reason", message)
        self.events.close()
        self.events.deliver()
        return [event for path, event in self.kube.objects.items() if "/events/" in path]

    def test_repeats_are_dropped_and_a_new_message_replaces_the_old(self):
        self.say("one", "one", "one")
        self.assertEqual(1, self.kube.writes)
        (event,) = self.say("two")
        self.assertEqual("two", event["message"])
        self.assertRegex(event["metadata"]["name"], r"^a{199}\.[0-9a-f]{16}$")

    def test_an_event_that_could_not_be_written_is_not_taken_as_written(self):
        def fail(*_):
            raise Outage("Away", "away")

        self.kube.before_request = fail
        self.assertEqual([], self.say("one"))
        self.kube.before_request = lambda *_: None
        self.assertEqual(1, len(self.say("one")))
