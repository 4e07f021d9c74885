import json
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

from hypothesis import strategies as st

from k8s_neutron.vif.model import Interface, Route

ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=6,
)

ON_STORAGE = {"type": "k8s-neutron-cni", "subnet": "storage"}
ON_BRIDGE = {"type": "ovs", "bridge": "br1", "vlan": 100}

_INTERFACE = Interface(
    name="eth0",
    kind="ovs",
    port="aaaaaaaa-bbbb-4ccc-8ddd-eeeeeeeeeeee",
    mac="fa:16:3e:00:00:01",
    mtu=1442,
    addresses=("10.0.0.5/24", "fd00::5/64"),
    routes=(Route("0.0.0.0/0", "10.0.0.1"), Route("10.9.0.0/16")),
    bridge="br-int",
    datapath="system",
    liveness="ovn-installed",
)


def interface(**changes):
    return replace(_INTERFACE, **changes)


def folder(test):
    return Path(test.enterContext(tempfile.TemporaryDirectory()))


def environment(test, **variables):
    """Just these, so that the credentials of whoever runs the tests play no part."""
    test.enterContext(mock.patch.dict(os.environ, variables, clear=True))


def asking(selections):
    """A pod's annotations."""
    text = selections if isinstance(selections, str) else json.dumps(selections)
    return {"k8s.v1.cni.cncf.io/networks": text}


ODD_TEXT = st.text(max_size=12) | st.sampled_from(
    [
        "",
        " ",
        "-1",
        "1e400",
        "٣",
        "9" * 5000,
        "::",
        "0.0.0.0/0",
        "fe80::1%x",
        "../x",
        "\x00",
        "a,,b",
    ]
)
