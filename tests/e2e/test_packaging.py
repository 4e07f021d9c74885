"""The lab has no route out, so dependencies are borrowed from the tests' own environment."""

import shutil
import site
import sys
import tempfile
from pathlib import Path

from k8s_neutron.runtime import shipped
from tests.e2e import lab
from tests.e2e.case import LabTest, thorough
from tools.labctl import layout
from tools.labctl.shell import run

UV = (layout.TOOLS_VENV / "bin/uv", "--quiet", "--offline", "--no-cache")
SOURCE = ("etc", "k8s_neutron", "MANIFEST.in", "pyproject.toml", "setup.py", "README.md")


class PackagingTest(LabTest):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(dir=layout.STATE)))
        self.source, self.venv = self.folder / "source", self.folder / "venv"
        self.source.mkdir()
        run("cp", "-r", *SOURCE, self.source, cwd=layout.CHECKOUT)
        run(*UV, "venv", "--python", sys.executable, self.venv)
        (packages,) = self.venv.glob("lib/*/site-packages")
        (packages / "borrowed.pth").write_text(site.getsitepackages()[0])

    def install_and_use(self, requirement):
        python = self.venv / "bin/python"
        run(*UV, "pip", "install", "-p", python, "--no-deps", "--no-build-isolation", requirement)
        shutil.rmtree(self.source)
        where = run(python, "-I", "-c", "import k8s_neutron; print(k8s_neutron.__file__)")
        self.assertTrue(where.startswith(str(self.venv)), where)
        for name in ("k8s-neutron-controller", "k8s-neutron-daemon", "kubectl-neutron"):
            self.assertRegex(run(self.venv / "bin" / name, "--version"), r"^\d+\.\d+")
        operator = self.venv / "bin/k8s-neutron"
        self.assertEqual(list(shipped.files()), run(operator, "print-file").split())
        self.assertEqual(shipped.read("rbac.yaml"), run(operator, "print-file", "rbac.yaml"))
        self.assertIn("pod_subnet_pool = ", run(operator, "bootstrap"))
        folders = ("--bin-dir", self.folder / "bin", "--conf-dir", self.folder / "net.d")
        run(operator, "install-cni", *folders)
        for plugin in (self.folder / "bin/k8s-neutron-cni", self.venv / "bin/k8s-neutron-cni"):
            status = '{"cniVersion": "1.1.0", "name": "n"}'
            done = lab.attempt("n1", plugin, stdin=status, env={"CNI_COMMAND": "STATUS"})
            self.assertEqual((0, "", ""), (done.returncode, done.stdout, done.stderr))

    def test_it_runs_from_a_wheel_that_is_built_from_the_sdist(self):
        build = ("build", "--no-build-isolation", "-p", self.venv / "bin/python")
        run(*UV, *build, "--out-dir", self.folder, self.source)
        self.install_and_use(*self.folder.glob("*.whl"))

    @thorough
    def test_it_runs_from_a_git_url(self):
        git = ("git", "-C", self.source, "-c", "user.name=test", "-c", "user.email=test@invalid")
        for argv in (("init",), ("add", "."), ("commit", "-m", "All")):
            run(*git, *argv)
        self.install_and_use(f"git+file://{self.source}")
