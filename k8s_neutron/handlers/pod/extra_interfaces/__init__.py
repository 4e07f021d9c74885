"""Gives pods the interfaces that they ask for beside eth0, with k8s.v1.cni.cncf.io/networks."""
