import contextlib
import urllib.parse

from k8s_neutron.cloud.session import CloudError
from k8s_neutron.runtime.outcome import Outage
from tests.fakes.neutron import FakeNeutron

BRIEF = ["id", "revision_number"]


class MeteredNeutron(FakeNeutron):
    """Refuses long URLs, as a real server would.

    loaded counts the resources in its answers, and listed those that it has sent whole.
    """

    def __init__(self):
        super().__init__()
        self.has_revisions, self.page = True, 500
        self.loaded = self.listed = 0

    def neutron(self, method, path, body=None, **query):
        if len(urllib.parse.urlencode(query, doseq=True)) > 3900:
            raise CloudError(414, "", "The URL is too long.")
        answer = super().neutron(method, path, body, **query)
        raws = answer.get(path.replace("-", "_"), [])
        self.loaded += len(raws)
        if query.get("fields") == BRIEF:
            raws[:] = [{field: raw[field] for field in BRIEF} for raw in raws]
        else:
            self.listed += len(raws)
        return answer

    def edit_at_random(self, dice, port):
        port.update(name=str(dice.random()))
        port["revision_number"] = port.get("revision_number", 0) + dice.randrange(5)

    def change_amid_outages(self, dice, changes):
        """Apply four of the changes, each to a random port. A tenth of the answers is lost."""

        def fail_sometimes(method, path):
            if dice.random() < 0.1:
                raise Outage("NeutronUnavailable", "down")

        self.after_request = fail_sometimes
        for change in dice.choices(changes, k=4):
            with contextlib.suppress(Outage):
                change(dice.choice(self.ports))
        self.after_request = lambda method, path: None

    def _addresses(self, network_id, asked, own=None):
        return []
