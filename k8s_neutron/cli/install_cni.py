"""k8s-neutron install-cni: puts the CNI executable and its configuration on this node."""

import argparse

from k8s_neutron.cni.install import install, install_ovs
from k8s_neutron.cni.runtime_config import find_directories


def run(args: argparse.Namespace) -> None:
    directories = find_directories(args.bin_dir, args.conf_dir)
    if args.ovs or args.only_ovs:
        install_ovs(directories)
    if not args.only_ovs:
        install(directories, args.python, args.replace_kuryr_cni)
