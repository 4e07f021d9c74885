"""Keeps the cloud resources of each Ingress of this controller's class, and deletes the rest."""

from collections.abc import Iterator
from functools import partial

from k8s_neutron.cloud.barbican import Certificates
from k8s_neutron.controller.cloud_resource import SECRET, CloudResource
from k8s_neutron.controller.context import Context
from k8s_neutron.controller.garbage_collector import INGRESS
from k8s_neutron.controller.load_balancer_resources import LoadBalancerResources
from k8s_neutron.controller.object_reconciler import ObjectReconciler
from k8s_neutron.handlers.ingress.addresses import IngressAddresses
from k8s_neutron.handlers.ingress.backends import IngressBackends
from k8s_neutron.handlers.ingress.load_balancers import IngressLoadBalancers
from k8s_neutron.handlers.ingress.spec import annotations, ingress_class
from k8s_neutron.handlers.ingress.spec.load_balancer import NAME_PREFIX, UNKNOWN_ENCRYPTION
from k8s_neutron.handlers.ingress.tls import TlsUploader
from k8s_neutron.kube.events import ObjectReference
from k8s_neutron.kube.informer import Informer
from k8s_neutron.kube.ingress import Ingress, IngressClass, ingress_path, subject
from k8s_neutron.kube.pod import split_name
from k8s_neutron.runtime.errors import ErrorCollector, try_all
from k8s_neutron.runtime.memo import Memo
from k8s_neutron.runtime.outcome import Outage, Outcome, Problem


class IngressReconciler(ObjectReconciler[Ingress]):
    """Keeps an Ingress's load balancer, floating IP and certificates."""

    kind = INGRESS

    def __init__(
        self,
        context: Context,
        ingresses: Informer[Ingress],
        classes: Informer[IngressClass],
        backends: IngressBackends,
        resources: LoadBalancerResources,
    ) -> None:
        project = context.project
        self._events = context.events
        self._unknown_keys = context.unknown_keys
        self._ingresses = ingresses
        self._classes = classes
        self._projects = context.namespace_projects
        self._resources = resources
        self._certificates = Certificates(project.barbican, project.owned)
        self._tls = TlsUploader(context.kube, self._certificates)
        self._addresses = IngressAddresses(context, resources)
        self._load_balancers = IngressLoadBalancers(context, resources, backends, self._addresses)
        self._annotations = Memo(annotations.read)

    def reconcile(self, ingress: Ingress) -> Outcome:
        steps = ErrorCollector()
        if self.is_served(ingress):
            outcome = steps.take(partial(self._ensure, ingress, steps))
        else:
            outcome = steps.take(partial(self._delete_resources, ingress.uid, ingress))
        steps.take(partial(self._resources.read_members, ingress.uid))
        for problem in steps.problems:
            self._warn(ingress, problem)
        return steps.finish(outcome)

    def finalize(self, uid: str) -> Outcome:
        steps = ErrorCollector()
        outcome = steps.take(partial(self._delete_resources, uid, None))
        steps.take(partial(self._resources.read_members, uid))
        for problem in steps.problems:
            if not isinstance(problem, Outage):
                self._events.warn(self._reference_to_deleted(uid), problem.reason, str(problem))
        return steps.finish(outcome)

    def resync(self) -> None:
        """List the cloud again. A cluster that serves no Ingress does that only once."""
        self._tls.note_resync()
        ingresses = self._ingresses.snapshot().values()
        is_in_use = self.owners() or any(self.is_served(ingress) for ingress in ingresses)
        caches = self._resources.load_balancers, self._resources.floating_ips, self._certificates
        if is_in_use or not all(cache.is_listed for cache in caches):
            try_all([self._resources.resync, self._certificates.resync])

    def owners(self) -> set[str]:
        return self._resources.owners().union(self._certificates.owners())

    def may_own(self, uid: str) -> bool:
        return self._resources.may_have(uid) or self._certificates.may_exist(uid)

    def resources(self, uid: str) -> Iterator[CloudResource]:
        cause = "its Ingress is gone"
        yield from self._resources.resources_of(uid, cause)
        for certificate in self._certificates.cached(uid):
            yield CloudResource(SECRET, certificate.id, f"ingress/{uid}", cause, uid)

    def object_paths(self, uid: str) -> list[str]:
        return [ingress_path(namespace, name) for namespace, name in self._names(uid)]

    def hold(self, uid: str) -> None:
        self._forget(uid)
        self._resources.read_members(uid)

    def holds_namespace(self, ingress: Ingress, is_admitted: bool) -> str | None:
        """Name an Ingress that would lose its address in a move to another project."""
        has_address = ingress.addresses and not self._resources.load_balancers.is_absent(
            ingress.uid
        )
        return f"the Ingress {ingress.name}" if has_address or self.may_own(ingress.uid) else None

    def is_served(self, ingress: Ingress) -> bool:
        has_resources = self._resources.may_have(ingress.uid)
        return ingress_class.is_served(ingress, self._classes.snapshot(), has_resources)

    def _ensure(self, ingress: Ingress, steps: ErrorCollector) -> Outcome:
        is_new = not self._resources.may_have(ingress.uid)
        if is_new and (requeue := self._projects.admit_by_name(ingress.namespace, ingress.uid)):
            return requeue
        warn = partial(self._warn, ingress)
        self._unknown_keys.warn(ingress)
        is_public, warnings = self._annotations.call(ingress.uid, ingress.annotations)
        for warning in warnings:
            warn(warning)
        # This comes first, so that no fault of the Ingress or of Octavia leaves the Ingress open.
        if not is_public:
            steps.take(partial(self._addresses.detach, ingress.uid))

        provider = steps.take(partial(self._load_balancers.require_servable, ingress))
        if provider is None:
            return self._load_balancers.ensure_members(ingress, is_public, steps)
        encryption = steps.take(partial(self._tls.ensure, ingress, warn)) or UNKNOWN_ENCRYPTION
        outcome = self._load_balancers.ensure(ingress, provider, encryption, is_public, steps)
        if outcome is None and encryption.refs is not None:
            self._certificates.keep_only(ingress.uid, encryption.refs)
        return outcome

    def _delete_resources(self, uid: str, ingress: Ingress | None) -> Outcome:
        """Delete all that was made for an Ingress that is gone, or has got another class."""
        self._forget(uid)
        syncers = self._resources.syncers
        if not self.may_own(uid):
            # A resync may have seen the load balancer go before the syncer has cleaned up after it.
            return syncers.release(uid) if syncers.has_syncer(uid) else None
        if ingress:
            self._addresses.clear_status(ingress)
        self._addresses.release(uid)
        if requeue := syncers.release(uid):
            return requeue
        self._certificates.keep_only(uid, ())
        return None

    def _forget(self, uid: str) -> None:
        self._annotations.forget(uid)
        self._load_balancers.forget(uid)
        self._tls.forget(uid)

    def _reference_to_deleted(self, uid: str) -> ObjectReference:
        names = [name for _, name in self._names(uid)]
        return subject(names[0] if names else uid, uid)

    def _names(self, uid: str) -> list[tuple[str, str]]:
        """Return the namespace and name that each of the owner's load balancers is named after."""
        names = []
        for load_balancer in self._resources.load_balancers.cached(uid):
            if name := split_name(load_balancer.name.removeprefix(NAME_PREFIX)):
                names.append(name)
        return names

    def _warn(self, ingress: Ingress, problem: Problem) -> None:
        self._events.warn(ingress.subject, problem.reason, str(problem))
