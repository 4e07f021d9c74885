"""Puts the files of etc/ into the wheel. The metadata is in pyproject.toml."""

import shutil
from pathlib import Path

import setuptools
from setuptools.command.build_py import build_py

SHIPPED = ("k8s-neutron.conf.sample", "kubernetes", "monitoring", "neutron", "systemd")


class BuildWithEtc(build_py):
    """Copies them to k8s_neutron/etc. An editable install reads them in the checkout."""

    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return
        target = Path(self.build_lib, "k8s_neutron/etc")
        shutil.rmtree(target, ignore_errors=True)  # An earlier build may have had other files.
        target.mkdir()
        for name in SHIPPED:
            source = Path("etc", name)
            (shutil.copytree if source.is_dir() else shutil.copy)(source, target / name)


setuptools.setup(cmdclass={"build_py": BuildWithEtc})
