"""What stands in for a controller's worker threads."""

from k8s_neutron.runtime.outcome import Outage


def work_in_turn(app, shuffle=lambda due: None):
    """Give each controller one key at a time until none is due, and then deliver the Events."""
    for _ in range(1000):
        controllers = app.manager.controllers.values()
        polled = [(controller, controller.queue.poll()) for controller in controllers]
        due = [(controller, key) for controller, key in polled if key]
        if not due:
            break
        shuffle(due)
        for controller, key in due:
            controller.process(key)
    else:
        raise AssertionError("The handlers keep each other busy.")
    app.context.events.close()
    app.context.events.deliver()


class ShuffledWorkers:
    """Workers that take what is due in any order, also while another's request is under way."""

    def __init__(self, chance):
        self.after_write = lambda: None
        self.failure_rate = 0  # The share of requests to Neutron, and of replies, that are lost.
        self._chance = chance
        self._depth = 0

    def work(self, app):
        for _ in range(5000):
            if not self._work_once(app, app.manager.controllers):
                return
        raise AssertionError("The handlers keep each other busy.")

    def interleave(self, harness):
        """Have the workers of policies work before and after each request to Neutron."""

        def after_request(method, path):
            if method != "GET":
                self.after_write()
            self._meanwhile(harness.app)

        harness.cloud.before_request = lambda method, path: self._meanwhile(harness.app)
        harness.cloud.after_request = after_request

    def _work_once(self, app, names):
        for name in self._chance.sample(sorted(names), len(names)):
            queue = app.manager.queue(name)
            if due := list(iter(queue.poll, None)):
                chosen = due.pop(self._chance.randrange(len(due)))
                for key in due:
                    queue.done(key)
                    queue.add(key)
                app.manager.controllers[name].process(chosen)
                return True
        return False

    def _meanwhile(self, app):
        if self._depth < 3 and not app.policies.state.lock._is_owned():
            self._depth += 1
            while self._chance.random() < 0.4 and self._work_once(app, ("policy", "policy-port")):
                pass
            self._depth -= 1
        if self._chance.random() < self.failure_rate:
            raise Outage("NeutronUnavailable", "The request is lost.")
