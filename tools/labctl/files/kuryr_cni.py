#!/usr/bin/python3 -IS
"""Takes the place of Kuryr's CNI binary, which is written in Go and is not on PyPI.

The Python one on PyPI needs seconds of CPU for each call, which would make Kuryr look slower.
"""

import json
import os
import socket
import sys

VERSION = "0.3.1"


def ask_daemon(command, variables):
    body = json.dumps({**variables, "config_kuryr": json.load(sys.stdin)})
    lines = [f"POST /{command.lower()}Network HTTP/1.0", "Content-Type: application/json"]
    lines += [f"Content-Length: {len(body)}", "", body]
    with socket.create_connection(("127.0.0.1", 5036)) as daemon:
        daemon.sendall("\r\n".join(lines).encode())
        head, _, answer = daemon.makefile("rb").read().partition(b"\r\n\r\n")
    return head.split()[1].startswith(b"2"), answer


def result(answer, variables):
    vif = json.loads(answer, object_hook=lambda value: value.get("versioned_object.data", value))
    subnet = vif["network"]["subnets"]["objects"][0]
    address = f"{subnet['ips']['objects'][0]['address']}/{subnet['cidr'].partition('/')[2]}"
    name, sandbox = variables["CNI_IFNAME"], variables["CNI_NETNS"]
    return {
        "interfaces": [{"name": name, "mac": vif["address"], "sandbox": sandbox}],
        "ips": [{"version": "4", "address": address, "gateway": subnet["gateway"], "interface": 0}],
    }


def main():
    variables = {name: value for name, value in os.environ.items() if name.startswith("CNI_")}
    command = variables["CNI_COMMAND"]
    is_done, output = True, {"supportedVersions": [VERSION]}
    if command != "VERSION":
        is_done, answer = ask_daemon(command, variables)
        if not is_done:
            output = {"code": 999, "msg": answer.decode()}
        else:
            output = result(answer, variables) if command == "ADD" else None
    if output:
        print(json.dumps({"cniVersion": VERSION, **output}))
    sys.exit(0 if is_done else 1)


main()
