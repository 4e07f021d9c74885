"""The ports of VMs. A VM is known by its first address."""


def add_vm(harness, *group_ids, **fields):
    fields = {"device_owner": "compute:nova", "status": "ACTIVE", **fields}
    port = harness.cloud.add("port", security_groups=list(group_ids), **fields)
    return port["fixed_ips"][0]["ip_address"]


def port_at(harness, address):
    (port,) = (p for p in harness.cloud.ports if p["fixed_ips"][0]["ip_address"] == address)
    return port
