"""Follows a connection for a user who has only Kubernetes' objects, and perhaps not all of them.

A hop is never said to pass, since security groups and routers have the last word.
"""

from dataclasses import replace

from k8s_neutron.cli.kinds import title_of
from k8s_neutron.cli.service_tables import ON_NO_NODE
from k8s_neutron.cli.snapshot import Snapshot
from k8s_neutron.cli.trace import ends, intent
from k8s_neutron.cli.trace.model import ALLOWED, BLOCKED, UNKNOWN, End, Hop, TracePath, Traffic
from k8s_neutron.cli.trace.packet import Packet
from k8s_neutron.cli.unreadable import OPENSTACK, unknown
from k8s_neutron.kube.network_policy import EGRESS, INGRESS
from k8s_neutron.vif.service_table import Frontend


def between(snapshot: Snapshot, sender: End, receiver: End, traffic: Traffic) -> TracePath:
    """Follow a connection whose sender is not known to translate its destination any further."""
    if receiver.is_front:
        return _to_service(snapshot, sender, receiver, traffic)
    leaving = _at_end(snapshot, sender, EGRESS, receiver, traffic)
    return TracePath([leaving, _at_end(snapshot, receiver, INGRESS, sender, traffic)])


def _to_service(snapshot: Snapshot, sender: End, front: End, traffic: Traffic) -> TracePath:
    """Follow a sender whose Service table is hidden, or that uses the load balancer."""
    if not sender.namespace:  # A load balancer may replace the sender's address.
        sender = End(sender.title, "", hidden=OPENSTACK)
    why = unknown("Which backend the connection gets, and whether it gets there,", sender.hidden)
    frontend = Frontend(front.address, traffic.protocol.upper(), traffic.number or 0)
    entry = snapshot.tables.of(ON_NO_NODE).look_up(frontend)
    branches = []
    for address, number in entry.translation.backends if entry else ():
        backend, sent = ends.at_address(snapshot, address), traffic._replace(number=number)
        path = TracePath([_at_end(snapshot, backend, INGRESS, sender, sent)])
        branches.append(replace(path, backend=(backend, sent)))
    return TracePath([Hop("translate", front.where, UNKNOWN, why)], branches)


def _at_end(snapshot: Snapshot, end: End, direction: str, peer: End, traffic: Traffic) -> Hop:
    if end.pod is None:
        question = f"What decides on the {direction} of {end.title}"
        return Hop(direction, end.where, UNKNOWN, unknown(question, end.hidden))
    intended = intent.of_policies(Packet(snapshot, end.pod, direction, peer, traffic))
    lacks = [
        f"{title_of(policy)} is not in force. {lack.rstrip('.')}"
        for policy in intent.policies_at(snapshot.cluster, end.pod, direction)
        if (lack := snapshot.cluster.lack_of_force(policy))
    ]
    why = ". ".join((intended.sentence, *lacks, *intended.doubts))
    is_denied = intended.allows is False
    if lacks or intended.doubts:
        return Hop(direction, end.where, UNKNOWN, why, cause=why if is_denied or lacks else "")
    return Hop(direction, end.where, BLOCKED if is_denied else ALLOWED, why)
