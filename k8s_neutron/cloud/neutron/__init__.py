"""Neutron's resources, with a module for each. Nothing here calls Kubernetes."""
