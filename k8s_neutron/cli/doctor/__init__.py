"""Checks of a cloud, a cluster and a node. They change nothing."""
