"""Octavia's load balancers. Nothing here knows of Kubernetes."""
