"""Sends each request that reads or changes an existing load balancer."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.cloud.octavia.l7_model import L7Policy, version_of
from k8s_neutron.cloud.octavia.model import ACTIVE, Children, Listener, LoadBalancer, Pool
from k8s_neutron.cloud.octavia.requests import Batch, OctaviaRequest
from k8s_neutron.cloud.session import CloudError, Json


class ChangedChild(NamedTuple):
    """The one pool or L7 policy that a request has changed."""

    kind: Literal["pools", "l7policies"]
    id: str
    leaving: frozenset[str] = frozenset()  # The ids of the members that a batch takes away.


class LoadBalancerClient:
    """Reads and changes the load balancers of one project."""

    def __init__(self, octavia: Octavia, project_id: str) -> None:
        self._octavia = octavia
        self._in_project = {"project_id": project_id}

    def read_children(self, load_balancer: LoadBalancer, before: Children) -> Children:
        """Read all children. The rules of an L7 policy that has not changed come from before."""
        listeners = self._search_children("listeners", load_balancer)
        pools = self._search_children("pools", load_balancer)
        return Children(
            tuple(map(Listener.parse, listeners)),
            tuple(Pool.parse(raw, self._members(raw)) for raw in pools),
            tuple(policy for raw in listeners for policy in self._policies(raw, before)),
        )

    def read_changed(
        self, load_balancer: LoadBalancer, children: Children, child: ChangedChild
    ) -> tuple[LoadBalancer, Children]:
        """Read the load balancer's status and, if that is ACTIVE, the one changed child.

        updated_at keeps its old value, so the next resync reads all children.
        """
        raw = self._read_one("loadbalancers", load_balancer.id)
        now = replace(load_balancer, status=raw["provisioning_status"])
        if now.status != ACTIVE:
            return now, children
        if child.kind == "pools":
            pool = self._read_one("pools", child.id)
            return now, children.with_pool(Pool.parse(pool, self._members(pool)))
        return now, children.with_policy(child.id, self._read_policy(child.id))

    def has_leaving_members(self, child: ChangedChild) -> bool:
        """Return True if a batch is unfinished. This costs Octavia a tenth of a list of members."""
        if not child.leaving:
            return False
        members = self._read_one("pools", child.id)["members"]
        return any(member["id"] in child.leaving for member in members)

    def change(self, request: OctaviaRequest) -> ChangedChild | None:
        """Send the request. Return the child that it changes, if read_changed can follow it."""
        body = request.body.to_json() if isinstance(request.body, Batch) else request.body
        answer = self._octavia.send(request.method, request.path, body)
        if request.pool_id:
            leaving = request.batch.leaving_ids if request.batch else frozenset()
            return ChangedChild("pools", request.pool_id, leaving)
        if request.path == "l7policies":
            return ChangedChild("l7policies", answer["l7policy"]["id"])
        return ChangedChild("l7policies", request.policy_id) if request.policy_id else None

    def delete(self, load_balancer: LoadBalancer) -> None:
        self._octavia.send("DELETE", f"loadbalancers/{load_balancer.id}", cascade="true")

    def _read_one(self, kind: str, resource_id: str) -> Json:
        """Read by a filtered list. For a GET by id, Octavia loads all of the load balancer."""
        for raw in self._octavia.search(kind, id=resource_id, **self._in_project):
            if raw["id"] == resource_id:
                return raw
        raise CloudError(404, "", f"Octavia no longer has {kind}/{resource_id}.", "Octavia")

    def _search_children(self, kind: str, load_balancer: LoadBalancer) -> list[Json]:
        raws = self._octavia.search(kind, loadbalancer_id=load_balancer.id, **self._in_project)
        # If Octavia ignored the filter, the children of other load balancers would be deleted.
        return [raw for raw in raws if {"id": load_balancer.id} in raw["loadbalancers"]]

    def _policies(self, listener: Json, before: Children) -> Iterator[L7Policy]:
        """Yield the listener's L7 policies. Rules cost a request, so only changed ones are read."""
        if not listener.get("l7policies"):
            return
        known = {policy.id: policy for policy in before.policies if policy.statuses == {ACTIVE}}
        for raw in self._octavia.search("l7policies", listener_id=listener["id"]):
            if raw["listener_id"] != listener["id"]:
                continue
            if raw["id"] in known and known[raw["id"]].version == version_of(raw):
                yield replace(known[raw["id"]], position=raw["position"])
            else:
                yield self._with_rules(raw)

    def _read_policy(self, policy_id: str) -> L7Policy | None:
        try:
            raw = self._octavia.send("GET", f"l7policies/{policy_id}")["l7policy"]
        except CloudError as error:
            if error.status != 404:
                raise
            return None
        return self._with_rules(raw)

    def _with_rules(self, policy: Json) -> L7Policy:
        path = f"l7policies/{policy['id']}/rules"
        return L7Policy.parse(policy, self._octavia.search(path) if policy["rules"] else ())

    def _members(self, pool: Json) -> list[Json]:
        return self._octavia.search(f"pools/{pool['id']}/members") if pool["members"] else []
