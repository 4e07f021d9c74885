"""Octavia's load balancers. Nothing here calls Kubernetes."""
