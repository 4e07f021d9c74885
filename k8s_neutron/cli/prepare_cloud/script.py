"""Turns a plan into a shell script of openstack commands. No I/O.

The script holds no secret: it makes the password, and Keystone makes the credential.
"""

import json
import shlex
from collections.abc import Iterator

from k8s_neutron.cli.prepare_cloud import credential_file
from k8s_neutron.cli.prepare_cloud.clouds_yaml import CloudAddress
from k8s_neutron.cli.prepare_cloud.plan import CloudPlan
from k8s_neutron.cloud.neutron.client import quota_flag
from k8s_neutron.cloud.octavia import quotas as octavia_quotas


def render(plan: CloudPlan, address: CloudAddress, cloud: str | None, credential: str) -> str:
    """Take the administrator's entry of clouds.yaml, and the name for a new credential."""
    lines = ["#!/bin/sh", "# Run this with sh, as the cloud's administrator.", "set -eu"]
    if cloud:
        lines.append(f"export OS_CLOUD={shlex.quote(cloud)}")
    lines += _project(plan)
    if plan.roles or plan.needs_credential:
        lines += _user(plan)
    if plan.needs_credential:
        lines += _credential(plan, address, credential)
    return "\n".join(lines)


def _project(plan: CloudPlan) -> Iterator[str]:
    if plan.project_id:
        yield f"project={shlex.quote(plan.project_id)}"
    else:
        where = shlex.join(["--domain", plan.domain_id, plan.request.project])
        yield f"project=$(openstack project create -f value -c id {where})"
    if plan.neutron_quotas:
        flags = (f"{quota_flag(name)} {limit}" for name, limit in plan.neutron_quotas.items())
        yield f'openstack quota set {" ".join(flags)} "$project"'
    if plan.octavia_quotas:
        limits = plan.octavia_quotas.items()
        flags = (f"{octavia_quotas.flag(name)} {limit}" for name, limit in limits)
        yield f'openstack loadbalancer quota set {" ".join(flags)} "$project" >/dev/null'


def _user(plan: CloudPlan) -> Iterator[str]:
    request = plan.request
    if plan.needs_credential:
        yield "# Only a user can create its own credential. The password has no other use."
        yield "password=Aa1-$(od -An -N24 -tx1 /dev/urandom | tr -d ' \\n')"
    if plan.user_id is None:
        fields = ["--description", request.user_mark, "--domain", plan.domain_id, request.user]
        yield 'user=$(openstack user create -f value -c id --password "$password" \\'
        yield "    --ignore-change-password-upon-first-use \\"
        yield f"    {shlex.join(fields)})"
    else:
        yield f"user={shlex.quote(plan.user_id)}"
        if plan.needs_credential:
            yield 'openstack user set --password "$password" "$user"'
            yield "sleep 2  # Keystone revokes the tokens of the second in which that happens."
    for role in plan.roles:
        yield f'openstack role add --project "$project" --user "$user" {shlex.quote(role)}'


def _credential(plan: CloudPlan, address: CloudAddress, name: str) -> Iterator[str]:
    variables = {
        "OS_AUTH_URL": address.auth_url,
        "OS_INTERFACE": address.interface,
        "OS_REGION_NAME": address.region,
        "OS_CACERT": address.ca_file,
    }
    exported = (f"{key}={shlex.quote(value)}" for key, value in variables.items() if value)
    client = "openstack --insecure" if address.is_insecure else "openstack"
    yield "credential=$("
    yield r"    unset $(env | sed -n 's/^\(OS_[A-Z0-9_]*\)=.*/\1/p')"
    yield f"    export {' '.join(exported)}"
    yield '    export OS_USER_ID="$user" OS_PASSWORD="$password" OS_PROJECT_ID="$project"'
    yield f"    {client} application credential create -f value -c id -c secret {shlex.quote(name)}"
    yield ")"
    yield "set -- $credential"
    yield "umask 077"
    yield "set -C"
    yield "printf '%s\\n' \\"
    for line in credential_file.fixed_lines(plan.request, address):
        yield f"    {shlex.quote(line)} \\"
    for line in credential_file.lines_with_ids(plan.request, "$project", "$1", "$2"):
        yield f"    {json.dumps(line)} \\"  # In double quotes, the shell fills in the values.
    yield f"    >{shlex.quote(str(plan.request.output))}"
