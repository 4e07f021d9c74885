"""Neutron's resources, with a module for each. Nothing here knows of Kubernetes."""
