"""The subcommands of k8s-neutron. Each reads the real state afresh, and needs no controller.

A subcommand is the module or folder of its name, which has a function `run`. The other modules
are what the subcommands share.
"""
