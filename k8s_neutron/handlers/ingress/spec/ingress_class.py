"""Decides whether an Ingress is this controller's to serve. No I/O."""

from collections.abc import Mapping

from k8s_neutron.kube.ingress import Ingress, IngressClass

CONTROLLER = "k8s-neutron.io/ingress"  # As an IngressClass names it.

_SHIPPED_CLASS = "k8s-neutron"


def is_served(ingress: Ingress, classes: Mapping[str, IngressClass], has_resources: bool) -> bool:
    """Return True if the Ingress's class, or else every default class, names this controller.

    has_resources says that the Ingress may already have a load balancer or a floating IP.
    """
    if ingress.class_name is None:
        defaults = [ingress_class for ingress_class in classes.values() if ingress_class.is_default]
        return {ingress_class.controller for ingress_class in defaults} == {CONTROLLER}
    if ingress_class := classes.get(ingress.class_name):
        return ingress_class.controller == CONTROLLER
    # Deleting and applying the shipped manifests must not cost every Ingress its address.
    return ingress.class_name == _SHIPPED_CLASS and has_resources
