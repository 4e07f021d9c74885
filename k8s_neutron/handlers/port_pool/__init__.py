"""Warm ports: made, bound and plugged before a pod needs them."""
