"""Gives the logins to tenant projects the application credentials that the operator has stored."""

from collections.abc import Callable
from functools import partial

from k8s_neutron.cloud.project_logins import ApplicationCredential, KeystoneLogins
from k8s_neutron.cloud.session import ProjectUnavailable, Session
from k8s_neutron.kube import project_records
from k8s_neutron.kube.client import Kube, KubeError
from k8s_neutron.runtime import shipped


def project_logins(session: Session, kube: Callable[[], Kube]) -> KeystoneLogins:
    """Kubernetes is opened only once a credential is needed, since a command may do without it."""
    return KeystoneLogins(session, partial(_credential, kube))


def _credential(kube: Callable[[], Kube], project_id: str, name: str) -> ApplicationCredential:
    cause = "The controller's application credential is valid only in the cluster's project"
    try:
        stored = project_records.read_credential(kube(), project_id)
    except KubeError as error:
        raise ProjectUnavailable(f"{cause}. {error} {shipped.apply_advice()}.") from None
    if stored is None:
        secret = project_records.credential_secret_name(project_id)
        fix = "The cloud's administrator can make one: k8s-neutron prepare-cloud --tenant-project"
        raise ProjectUnavailable(f"{cause}, and the Secret {secret} holds none. {fix} {name}")
    return ApplicationCredential(*stored)
