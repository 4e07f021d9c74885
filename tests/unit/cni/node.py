"""The daemon's real logic over fake VIF drivers, fed by the real controller."""

from k8s_neutron.cni.commands import Commands
from k8s_neutron.cni.egress_follower import EgressFollower
from k8s_neutron.cni.pod_watch import NodePods
from k8s_neutron.cni.records import Records
from k8s_neutron.cni.request import CniRequest
from k8s_neutron.cni.service_proxy import ServiceProxy
from k8s_neutron.cni.service_watch import ServiceWatch
from k8s_neutron.proxy.table import ServiceTable
from k8s_neutron.runtime.change_notifier import ChangeNotifier
from tests.fakes.ovs import FakeOvsPlugin
from tests.fakes.pod_tables import FakePodTables
from tests.fakes.vif_drivers import FakeVifDrivers
from tests.unit.harness import Harness


def variables(command, container="c1", pod="a", uid=""):
    return {
        "CNI_COMMAND": command,
        "CNI_CONTAINERID": container,
        "CNI_NETNS": f"/run/netns/{container}",
        "CNI_IFNAME": "eth0",
        "CNI_ARGS": f"K8S_POD_NAMESPACE=default;K8S_POD_NAME={pod};K8S_POD_UID={uid}",
    }


class Node:
    first_arguments = ""

    def __init__(self, folder, timeout=0, harness=None, annotations=None):
        self.folder, self.timeout = folder, timeout
        self.harness, self.drivers = harness or Harness(), FakeVifDrivers()
        self.ovs = FakeOvsPlugin(self.drivers)
        self.uids = {name: self.harness.kube.add_pod(name, "n1", annotations) for name in "ab"}
        self.harness.run()
        self.restart()

    def restart(self, lists_services=True):
        self.changes = ChangeNotifier()
        self.records = Records(self.folder / "records")
        self.pods = NodePods(self.harness.kube, self.harness.kube, "n1", self.changes.notify)
        self.pods.load()
        self.services, self.pod_tables = (
            ServiceWatch(self.harness.kube),
            FakePodTables(self.drivers),
        )
        self.proxy = ServiceProxy(self.services, ServiceTable("n1"), self.pod_tables)
        if lists_services:
            self.follow_services()
        self.egress = EgressFollower(self.pods, self.records, self.drivers, self.pod_tables)
        self.commands = Commands(
            pods=self.pods,
            records=self.records,
            drivers=self.drivers,
            service_proxy=self.proxy,
            egress=self.egress,
            ovs=self.ovs,
            extras_directory=self.folder / "extras",
            changes=self.changes,
            add_timeout=self.timeout,
            missed_dels=self.folder / "missed-dels",
        )

    def follow_services(self):
        for informer in self.services.informers:
            informer.load()
        self.proxy.run_once()

    def call(self, command, container="c1", pod="a", uid=None, again=False, **config):
        uid = self.uids[pod] if uid is None else uid
        config = {"cniVersion": "1.1.0", "name": "net", **config}
        request = CniRequest(variables(command, container, pod, uid), config, again)
        request.variables["CNI_ARGS"] = self.first_arguments + request.variables["CNI_ARGS"]
        return self.commands.run(request, lambda: False)

    def holders(self):
        return {sandbox.netns.split("/")[-1] for sandbox in self.drivers.devices.values()}
