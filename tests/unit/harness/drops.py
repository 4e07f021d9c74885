"""A cluster whose cloud logs drops, and the request of k8s-neutron drops."""

from k8s_neutron.cli.drops.request import RequestHolder
from k8s_neutron.kube import drops_map
from k8s_neutron.kube.drops_map import DropsRequest
from tests.fakes.logs import LOGGING_EXTENSIONS
from tests.unit.harness import Harness

REQUEST = DropsRequest("0123456789abcdef", "n1", "default")


def harness_with_logging(**features):
    harness = Harness(policies=True, **features)
    harness.cloud.extensions += LOGGING_EXTENSIONS
    harness.cloud.first_rules = [{"direction": "egress", "ethertype": "IPv4"}]
    return harness


def put_request(harness, request=REQUEST):
    """Write or remove the request, and return the answer that the controller then gives."""
    drops_map.replace_request(harness.kube, drops_map.read(harness.kube), request)
    harness.run(3)
    return drops_map.read(harness.kube).answer


def holder_of(harness, request=REQUEST):
    """Return the command's end of the request. The controller works while the command sleeps."""
    return RequestHolder(harness.kube, request, harness.clock, lambda seconds: harness.run(1))


def made_for_drops(harness):
    """Return the groups and logs that are there for a request."""
    kinds = "security_group", "log"
    return [each for kind in kinds for each in harness.cloud.all(kind, name="k8s-neutron-drops")]
