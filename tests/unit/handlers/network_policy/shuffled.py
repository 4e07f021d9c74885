"""Workers that take what is due in any order, also while another's request is under way."""

from k8s_neutron.runtime.outcome import Outage
from tests.unit.handlers.network_policy.world import PolicyWorld


class ShuffledWorld(PolicyWorld):
    def __init__(self, chance, *args, **more):
        self.chance = chance
        self.look = lambda: None  # Called after each write.
        self.failure_rate = 0
        self._depth = 0
        super().__init__(*args, **more)
        self.cloud.before_request, self.cloud.after_request = self._meanwhile, self._after

    def work(self):
        for _ in range(5000):
            if not self._work_once(self.controller.manager.controllers):
                return
        raise AssertionError("The handlers keep each other busy.")

    def _work_once(self, names):
        for name in self.chance.sample(sorted(names), len(names)):
            queue = self.controller.manager.queue(name)
            if due := list(iter(queue.poll, None)):
                chosen = due.pop(self.chance.randrange(len(due)))
                for key in due:
                    queue.done(key)
                    queue.add(key)
                self.controller.manager.controllers[name].process(chosen)
                return True
        return False

    def _meanwhile(self, method, path):
        if self._depth < 3 and not self.controller.policies.state.lock._is_owned():
            self._depth += 1
            while self.chance.random() < 0.4 and self._work_once(("policy", "policy-port")):
                pass
            self._depth -= 1
        if self.chance.random() < self.failure_rate:
            raise Outage("NeutronUnavailable", "The request is lost.")

    def _after(self, method, path):
        if method != "GET":
            self.look()
        self._meanwhile(method, path)
