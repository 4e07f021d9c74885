"""k8s-neutron prepare-cloud: the administrator's project, user, roles, credential and quotas.

The module plan only reads. Its plan is either printed as a script or applied, so both do the same.
"""

import argparse
import logging
import math
import os
from datetime import UTC, datetime
from pathlib import Path

from k8s_neutron.cli.prepare_cloud import apply, script
from k8s_neutron.cli.prepare_cloud import plan as planning
from k8s_neutron.cli.prepare_cloud.clouds_yaml import CloudAddress
from k8s_neutron.cli.prepare_cloud.plan import CloudRequest
from k8s_neutron.cli.prepare_cloud.sizing import ClusterSize
from k8s_neutron.cloud import login
from k8s_neutron.cloud.session import CloudError, Session
from k8s_neutron.config.cloud import CloudSettings
from k8s_neutron.runtime.outcome import BadSetting, Problem, UsageError

LOG = logging.getLogger(__name__)

_SHARE_EXPOSED = 0.2
# The shared client names the controller's options, and this command reads no configuration file.
_VARIABLES = {
    "[neutron] region_name and endpoint_type": "OS_REGION_NAME and OS_INTERFACE",
    "[neutron] endpoint_type and endpoint_override": "OS_INTERFACE",
    "[neutron] endpoint_type": "OS_INTERFACE",
    "[neutron] cafile": "OS_CACERT",
    "[neutron] auth_url": "OS_AUTH_URL",
    "[neutron] cloud": "--os-cloud",
}


def run(args: argparse.Namespace) -> None:
    request = _request_of(args)
    if not (args.os_cloud or os.environ.get("OS_CLOUD") or os.environ.get("OS_AUTH_URL")):
        fix = "Source the administrator's openrc file, or name an entry of clouds.yaml here."
        raise BadSetting("--os-cloud", f"there are no credentials for the cloud. {fix}")
    try:
        _prepare(request, args)
    except Problem as problem:
        message = str(problem)
        for option, variable in _VARIABLES.items():
            message = message.replace(option, variable)
        if isinstance(problem, CloudError) and problem.status == 403:
            message += " Log in with the role admin, in a domain whose users Keystone can write."
        raise Problem(problem.reason, message) from None


def _prepare(request: CloudRequest, args: argparse.Namespace) -> None:
    administrator = login.prepare(CloudSettings(cloud=args.os_cloud))
    session = Session(administrator)
    plan = planning.make(session, request)
    if plan.is_empty:
        LOG.info("The project %s has all that it needs.", request.project)
        return
    address = CloudAddress.of(administrator, args.interface)
    credential_name = f"k8s-neutron-{datetime.now(UTC):%Y%m%d-%H%M%S}"
    if args.apply:
        apply.run(session, plan, address, credential_name)
    else:
        print(script.render(plan, address, args.os_cloud, credential_name))
        LOG.info("Nothing has changed. Run these commands, or add --apply.")


def _request_of(args: argparse.Namespace) -> CloudRequest:
    exposed = args.load_balancer_services
    if exposed is None:
        exposed = math.ceil(args.services * _SHARE_EXPOSED)
    if exposed > args.services:
        raise UsageError("--load-balancer-services are among the --services. Raise --services.")
    size = ClusterSize(
        nodes=args.nodes,
        namespaces=args.namespaces,
        pods=args.pods,
        services=args.services,
        exposed_services=exposed,
        ingresses=args.ingresses,
        policies=args.namespaces if args.policies is None else args.policies,
        is_dual_stack=args.dual_stack,
        has_address_groups=args.address_groups,
        egress_ips=args.egress_ips,
    )
    if args.tenant_project and args.tenant_project.lower() == args.project.lower():
        raise UsageError("--tenant-project names the cluster's own project. Leave it out.")
    return CloudRequest(
        size,
        args.tenant_project or args.project,
        args.user,
        args.domain,
        args.output or Path("secret.yaml" if args.tenant_project else "clouds.yaml"),
        is_nested_only=args.nested_only,
        is_quotas_only=args.quotas_only,
        wants_new_credential=args.new_credential,
        cluster_project=args.project if args.tenant_project else None,
    )
