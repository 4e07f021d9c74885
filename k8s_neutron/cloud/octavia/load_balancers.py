"""Caches the load balancers, and sends each request that reads or changes one."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Literal, NamedTuple

from k8s_neutron.cloud.cache import ResourceCache
from k8s_neutron.cloud.mark import Mark, OwnedResources, age
from k8s_neutron.cloud.octavia import l7_requests
from k8s_neutron.cloud.octavia.client import Octavia
from k8s_neutron.cloud.octavia.fields import create_fields
from k8s_neutron.cloud.octavia.l7_model import L7Policy, version_of
from k8s_neutron.cloud.octavia.model import (
    ACTIVE,
    Children,
    Listener,
    LoadBalancer,
    LoadBalancerSpec,
    Pool,
)
from k8s_neutron.cloud.octavia.requests import Batch, OctaviaRequest
from k8s_neutron.cloud.session import CloudError, Json
from k8s_neutron.runtime.outcome import BadSetting


class ChangedChild(NamedTuple):
    """The one pool or L7 policy that a request has changed."""

    kind: Literal["pools", "l7policies"]
    id: str
    leaving: frozenset[str] = frozenset()  # The ids of the members that a batch takes away.


class LoadBalancerCache(ResourceCache[LoadBalancer]):
    """The load balancers of one purpose, cached by the owner in their mark.

    Calls for one owner must not overlap, which the work queue ensures.
    """

    def __init__(self, owned: OwnedResources, octavia: Octavia, purpose: str, option: str) -> None:
        """Messages quote the option as the one that names the provider."""
        super().__init__()
        self._purpose = purpose
        self._option = option
        self._owned = owned
        self._octavia = octavia
        self._in_project = {"project_id": owned.neutron.project_id}
        # This holds room in the share of an owner's namespace, or raises.
        self.reserve: Callable[[str], AbstractContextManager[None]] = lambda owner: nullcontext()
        self.ids_in_project: frozenset[str] = frozenset()  # As last listed, with or without a mark.

    def _owner_of(self, raw: Json) -> str | None:
        return self._owned.owner_of(raw, self._purpose)

    def resync(self) -> None:
        self._resync(self._list)

    def _list(self) -> list[tuple[str, LoadBalancer]]:
        raws = self._octavia.search("loadbalancers", **self._in_project)
        found = []
        for raw in sorted(raws, key=age):
            if owner := self._owner_of(raw):
                found.append((owner, LoadBalancer.parse(raw)))
        self.ids_in_project = frozenset(raw["id"] for raw in raws)
        return found

    def fetch(self, owner: str) -> tuple[LoadBalancer, ...]:
        """Ask Octavia for the owner's load balancers, and cache them. The oldest comes first."""
        raws = self._octavia.search("loadbalancers", **self._in_project, **self._mark(owner))
        ours = (raw for raw in raws if self._owner_of(raw) == owner)
        found = tuple(map(LoadBalancer.parse, sorted(ours, key=age)))
        self._store(owner, found or None)
        return found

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

    def create(self, owner: str, spec: LoadBalancerSpec) -> LoadBalancer:
        """Create the load balancer with all of its children in one request."""
        fields = l7_requests.create_fields(spec) if spec.l7_listeners else create_fields(spec)
        fields |= self._in_project | self._mark(owner)
        fields["tags"] = sorted(self._owned.tags)
        self._store(owner, ())  # The create may succeed, and its answer be lost.
        answer = self._octavia.send("POST", "loadbalancers", {"loadbalancer": fields})
        return LoadBalancer.parse(answer["loadbalancer"])

    def require_provider(self, name: str) -> None:
        if name not in (present := self._octavia.providers()):
            raise BadSetting(self._option, f"the cloud has no {name}, only: {', '.join(present)}.")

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

    def _mark(self, owner: str) -> Json:
        return {"description": str(Mark(self._owned.cluster, self._purpose, owner))}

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
