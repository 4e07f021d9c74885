"""Tags the resources of a large project with their revisions, so that resyncs can skip them."""

from k8s_neutron.controller.context import Context
from k8s_neutron.handlers.revision_tag.reconciler import RevisionTagReconciler
from k8s_neutron.runtime.manager import Manager


def setup(manager: Manager, context: Context) -> None:
    manager.add_controller("revision-tag", RevisionTagReconciler(context), workers=1, is_quiet=True)
