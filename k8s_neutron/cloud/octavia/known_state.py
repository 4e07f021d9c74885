"""What the controller has last read of one owner's load balancer."""

from collections.abc import Callable, Sequence

from k8s_neutron.cloud.octavia.load_balancer_client import ChangedChild
from k8s_neutron.cloud.octavia.load_balancers import LoadBalancerCache
from k8s_neutron.cloud.octavia.model import (
    ALLOWED,
    Children,
    LoadBalancer,
    LoadBalancerSpec,
)


class KnownState:
    """Lets a step read as little as it can, and tells which addresses may still get traffic.

    A load balancer is at rest when it is ACTIVE, and Octavia has finished the last request.
    """

    def __init__(self, load_balancers: LoadBalancerCache, clock: Callable[[], float]) -> None:
        self._load_balancers = load_balancers
        self._clock = clock
        # The addresses to which the load balancer may send traffic. None means not known yet.
        self.targets: frozenset[str] | None = None
        self.last_read_children = Children()  # The load balancer need not have been at rest.
        self.read_at = float("-inf")  # The time at which all children were last read.
        self.needs_read = False
        self.at_rest: tuple[LoadBalancer, Children] | None = None  # As last read at rest.
        self.is_current = False  # No request has been sent since at_rest was read.
        self.changed: ChangedChild | None = None  # The only child that differs from at_rest.

    def admits_more(self, spec: LoadBalancerSpec) -> bool:
        """Return True if a listener has been seen to admit sources that the spec does not."""
        wanted = {cidr for listener in spec.listeners for cidr in listener.options.get(ALLOWED, ())}
        if not wanted:
            return False
        for listener in self.last_read_children.listeners:
            cidrs = set(listener.options.get(ALLOWED, ()))
            if not cidrs or not cidrs <= wanted:
                return True
        return False

    def learn_targets(self, load_balancers: Sequence[LoadBalancer]) -> None:
        if self.targets is None:
            for load_balancer in load_balancers:
                self.read_children(load_balancer)

    def read_children(self, load_balancer: LoadBalancer) -> Children:
        client = self._load_balancers.client_for(load_balancer)
        children = client.read_children(load_balancer, self.last_read_children)
        self.last_read_children, self.read_at, self.needs_read = children, self._clock(), False
        self.targets = children.addresses | (self.targets or frozenset())
        return children
