"""VMs that real Nova boots. It makes, binds and plugs their ports, and deletes them again."""

import contextlib
import json
import shutil
from collections.abc import Sequence
from xml.etree import ElementTree

from . import guest, hosts, libvirt, nova, nova_image
from .rest import Api, Json, keystone, neutron
from .seed import VM_GROUP
from .shell import LabError, step, wait_for, write


def exists(name: str) -> bool:
    return (guest.folder(name) / "server.json").exists()


def ensure(name: str, network: Json, node: str) -> Json:
    """Returns the port of a guest that takes commands."""
    if not exists(name):
        _create(name, network, node)
    record = _record(name)
    if (record["network"], record["node"]) != (network["id"], node):
        raise LabError(f"{name} runs elsewhere. First: tools/lab vm {name} --delete")
    _await_shell(name)
    (port,) = neutron.find("port", device_id=record["id"])
    # Nova gives a port no name, and the lab's other VMs have theirs on their ports.
    named: Json = neutron.call("PUT", f"ports/{port['id']}", {"port": {"name": name}})["port"]
    return named


def server(name: str) -> Json:
    found: Json = nova.api.call("GET", f"servers/{_record(name)['id']}")["server"]
    return found


def hard_reboot(name: str) -> None:
    nova.api.call("POST", f"servers/{_record(name)['id']}/action", {"reboot": {"type": "HARD"}})
    _await_shell(name)


def delete(name: str) -> None:
    server_id = _record(name)["id"]

    def is_listed() -> bool:
        return bool(nova.api.find("server", all_tenants="1", uuid=server_id))

    if is_listed():
        nova.api.call("DELETE", f"servers/{server_id}")
    wait_for(f"Nova to delete {name}", lambda: not is_listed())
    shutil.rmtree(guest.folder(name))


def execute(name: str, argv: Sequence[str]) -> tuple[int, bytes]:
    """Returns a command's status and output. Leaves the calling thread in ctl's network."""
    record = _record(name)
    hosts.join_control_network()
    with contextlib.suppress(FileNotFoundError):
        domain = ElementTree.parse(libvirt.definition(record["node"], record["id"]))
        for source in domain.iterfind("devices/serial[@type='tcp']/source"):
            return guest.execute(name, argv, (source.attrib["host"], int(source.attrib["service"])))
    raise LabError(
        f"{name} does not run on {record['node']}. See: openstack server show {record['id']}"
    )


def _record(name: str) -> Json:
    record: Json = json.loads((guest.folder(name) / "server.json").read_text())
    return record


def _create(name: str, network: Json, node: str) -> None:
    step(f"Asking Nova for the VM {name} on {node}")
    (image,) = nova_image.glance.find("image", name=nova_image.NAME)
    groups = neutron.find("security_group", name=VM_GROUP, project_id=network["project_id"])
    made = _as_admin_of(network["project_id"]).create(
        "server",
        name=name,
        imageRef=image["id"],
        flavorRef=nova.FLAVOR,
        networks=[{"uuid": network["id"]}],
        security_groups=[
            {"name": each["id"]} for each in groups if network["port_security_enabled"]
        ],
        availability_zone=f"nova:{node}",
    )
    record = {"id": made["id"], "network": network["id"], "node": node}
    write(guest.folder(name) / "server.json", json.dumps(record))


def _as_admin_of(project: str) -> Api:
    """A server belongs to its creator's project, and only an admin may choose its host."""
    user, role = (keystone.find(kind, name="admin")[0]["id"] for kind in ("user", "role"))
    keystone.call("PUT", f"projects/{project}/users/{user}/roles/{role}")
    return Api(nova.NOVA, keystone.call("GET", f"projects/{project}")["project"]["name"])


def _await_shell(name: str) -> None:
    def is_active() -> bool:
        found = server(name)
        if found["status"] not in ("ACTIVE", "BUILD", "HARD_REBOOT", "REBOOT"):
            fault = found.get("fault", {}).get("message", "")
            raise LabError(
                f"{name} is {found['status']}. {fault} First: tools/lab vm {name} --delete"
            )
        return bool(found["status"] == "ACTIVE")

    wait_for(f"Nova to start {name}", is_active, longest_pause=1)
    record = _record(name)
    console = nova.instance_folder(record["node"], record["id"]) / "console.log"
    wait_for(
        f"the shell of {name} (see {console})",
        lambda: nova_image.READY.encode() in console.read_bytes(),
    )
