"""The Kubernetes network for OpenStack clouds. All modules are internal."""

__version__ = "0.2.0"
