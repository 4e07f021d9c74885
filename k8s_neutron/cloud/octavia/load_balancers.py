"""Load balancers: what we remember of them, and each call that changes one."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

from k8s_neutron.cloud.cache import ResourceCache
from k8s_neutron.cloud.mark import Mark, OwnedResources, age
from k8s_neutron.cloud.octavia import l7_requests, requests
from k8s_neutron.cloud.octavia.client import Octavia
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


class LoadBalancerCache(ResourceCache[LoadBalancer]):
    """Calls for one owner must not overlap. The work queue sees to that."""

    def __init__(self, owned: OwnedResources, octavia: Octavia, purpose: str, option: str) -> None:
        """option is the one that names their provider."""
        super().__init__()
        self._purpose = purpose
        self._option = option
        self._owned = owned
        self._octavia = octavia
        self._in_project = {"project_id": owned.neutron.project_id}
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
        """Asks Octavia. Oldest first."""
        raws = self._octavia.search("loadbalancers", **self._in_project, **self._mark(owner))
        ours = (raw for raw in raws if self._owner_of(raw) == owner)
        found = tuple(map(LoadBalancer.parse, sorted(ours, key=age)))
        self._store(owner, found or None)
        return found

    def read_children(self, load_balancer: LoadBalancer, before: Children) -> Children:
        listeners, pools = (self._children(kind, load_balancer) for kind in ("listeners", "pools"))
        return Children(
            tuple(map(Listener.parse, listeners)),
            tuple(Pool.parse(raw, self._members(raw)) for raw in pools),
            tuple(policy for raw in listeners for policy in self._policies(raw, before)),
        )

    def read_changed(
        self, load_balancer: LoadBalancer, children: Children, part: ChangedChild
    ) -> tuple[LoadBalancer, Children]:
        """Read the load balancer's status and, unless Octavia is at work, the one changed part.

        updated_at keeps its old value, so the next sweep reads all parts.
        """
        raw = self._octavia.send("GET", f"loadbalancers/{load_balancer.id}")["loadbalancer"]
        now = replace(load_balancer, status=raw["provisioning_status"])
        if now.status != ACTIVE:
            return now, children
        if part.kind == "pools":
            pool = self._octavia.send("GET", f"pools/{part.id}")["pool"]
            return now, children.with_pool(Pool.parse(pool, self._members(pool)))
        return now, children.with_policy(part.id, self._read_policy(part.id))

    def create(self, owner: str, spec: LoadBalancerSpec) -> LoadBalancer:
        whole = l7_requests.create_fields if spec.l7_listeners else requests.create_fields
        fields = whole(spec) | self._in_project | self._mark(owner)
        fields["tags"] = sorted(self._owned.tags)
        self._store(owner, ())
        answer = self._octavia.send("POST", "loadbalancers", {"loadbalancer": fields})
        return LoadBalancer.parse(answer["loadbalancer"])

    def require_provider(self, name: str) -> None:
        if name not in (present := self._octavia.providers()):
            raise BadSetting(self._option, f"the cloud has no {name}, only: {', '.join(present)}.")

    def change(self, request: OctaviaRequest) -> ChangedChild | None:
        """Send the request. Return the part that it changes, if read_changed can follow it."""
        body = request.body.to_json() if isinstance(request.body, Batch) else request.body
        answer = self._octavia.send(request.method, request.path, body)
        if request.pool_id:
            return ChangedChild("pools", request.pool_id)
        if request.path == "l7policies":
            return ChangedChild("l7policies", answer["l7policy"]["id"])
        return ChangedChild("l7policies", request.policy_id) if request.policy_id else None

    def delete(self, load_balancer: LoadBalancer) -> None:
        self._octavia.send("DELETE", f"loadbalancers/{load_balancer.id}", cascade="true")

    def _mark(self, owner: str) -> Json:
        return {"description": str(Mark(self._owned.cluster, self._purpose, owner))}

    def _children(self, kind: str, load_balancer: LoadBalancer) -> list[Json]:
        raws = self._octavia.search(kind, loadbalancer_id=load_balancer.id, **self._in_project)
        # Were the filter ignored, we would prune other load balancers.
        return [raw for raw in raws if {"id": load_balancer.id} in raw["loadbalancers"]]

    def _policies(self, listener: Json, before: Children) -> Iterator[L7Policy]:
        """Each one's rules cost a request, so those that have not changed are not read again."""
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
