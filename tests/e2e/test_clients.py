"""Our API clients, in this process, against what the real servers say."""

import os
import shutil
from pathlib import Path
from unittest import mock

from k8s_neutron.cloud import login, pages, project, session
from k8s_neutron.config import loader
from k8s_neutron.config.cloud import CloudSettings
from k8s_neutron.config.kubernetes import KubeSettings
from k8s_neutron.kube import informer
from k8s_neutron.kube.client import KubeClient
from k8s_neutron.kube.cluster import cluster_id
from k8s_neutron.kube.credentials import Credentials
from k8s_neutron.kube.pod import PODS_BY_IDENTITY
from tests.e2e import lab
from tests.e2e.case import LabTest
from tools.labctl import layout


class ClientsTest(LabTest):
    def setUp(self):
        super().setUp()
        self.config = loader.load([loader.DEFAULT_FILE])

    def test_pods_are_listed_by_pages_and_again_once_the_history_is_gone(self):
        self.enterContext(mock.patch.object(informer, "_PAGE", 2))
        self.enterContext(mock.patch.object(informer, "_WATCH_SECONDS", (1, 1)))
        gate = {"schedulingGates": [{"name": "example.org/hold"}]}
        made = [self.pod(f"p{n}", None, **gate) for n in range(5)]
        pods = informer.Informer(
            KubeClient(Credentials(KubeSettings.read(self.config))), PODS_BY_IDENTITY
        )

        def is_current():
            pods.catch_up()
            listed = lab.get("pods")["items"]
            return {pod["metadata"]["uid"] for pod in listed} == pods.snapshot().keys()

        self.assertTrue(is_current())
        made[0].delete()
        # A server that starts anew keeps no history from before.
        self.restart("apiserver", "kill")
        lab.eventually("the second list", is_current)

    def test_ports_are_listed_by_pages(self):
        self.enterContext(mock.patch.object(pages, "PAGE", 2))
        network = self.create("network", name=self.unique("net"))["id"]
        made = [self.create("port", network_id=network)["id"] for _ in range(5)]
        cloud = session.Session(login.prepare(CloudSettings.read(self.config)))
        found = project.open_neutron(cloud, None).search("port", network_id=network, fields=["id"])
        self.assertCountEqual(made, [port["id"] for port in found])

    def test_in_a_pod_the_service_account_is_used(self):
        account = Path("/run/secrets/kubernetes.io/serviceaccount")  # ctl has its own /run.
        self.addCleanup(shutil.rmtree, "/run/secrets")
        shutil.copytree("/etc/k8s-neutron", account)
        in_pod = {"KUBERNETES_SERVICE_HOST": layout.CTL, "KUBERNETES_SERVICE_PORT": "6443"}
        with mock.patch.dict(os.environ, in_pod, clear=True):
            found = cluster_id(KubeClient(Credentials(KubeSettings())))
        self.assertEqual(lab.get("namespaces/kube-system")["metadata"]["uid"], found)
