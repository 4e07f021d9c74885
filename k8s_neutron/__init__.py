"""The Kubernetes network for OpenStack clouds. All modules are internal."""

__version__ = "0.1.0"
