"""A tenant who has only a kubeconfig, with the role edit in one namespace."""

import json
import tempfile
from pathlib import Path

from tests.e2e import lab
from tools.labctl import layout, pki
from tools.labctl.kubernetes import kubectl


class KubectlUser:
    def __init__(self, test, namespace):
        self._test, self._name = test, test.unique("tenant")
        self._account = f"--serviceaccount={namespace}:{self._name}"
        self._create("serviceaccount", "-n", namespace)
        self._create("rolebinding", "-n", namespace, more=("--clusterrole=edit", self._account))
        token = kubectl("create", "token", "-n", namespace, self._name).strip()
        cluster = {"server": layout.API_SERVER, "certificate-authority": str(pki.CA)}
        context = {"cluster": "lab", "user": "tenant", "namespace": namespace}
        self._kubeconfig = Path(test.enterContext(tempfile.TemporaryDirectory())) / "config"
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "tenant", "user": {"token": token}}],
            "contexts": [{"name": "own", "context": context}],
            "current-context": "own",
        }
        self._kubeconfig.write_text(json.dumps(config))

    def may_list_cluster_policies(self):
        resource = "--resource=clusternetworkpolicies.policy.networking.k8s.io"
        self._create("clusterrole", more=("--verb=list", resource))
        self._create("clusterrolebinding", more=(f"--clusterrole={self._name}", self._account))

    def kubectl(self, *argv, stdin=""):
        env = {"KUBECONFIG": str(self._kubeconfig), "PATH": f"{layout.PRODUCT_VENV}/bin:/usr/bin"}
        return lab.attempt("ctl", layout.CONDA / "bin/kubectl", *argv, stdin=stdin, env=env)

    def ask(self, *argv):
        """The exit status of kubectl neutron, and what it prints for a script."""
        done = self.kubectl("neutron", *argv, "-f", "json")
        assert done.returncode in (0, 3) and done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout)

    def apply(self, manifest, *flags):
        done = self.kubectl("apply", *flags, "-f", "-", stdin=json.dumps(manifest))
        assert done.returncode == 0, done.stderr
        return done.stdout

    def _create(self, kind, *scope, more=()):
        kubectl("create", kind, self._name, *scope, *more)
        self._test.addCleanup(kubectl, "delete", kind, self._name, *scope)
