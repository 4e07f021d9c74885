"""OpenStack's resources, and the mark that shows which of them belong to this cluster.

Only the controller and the operator's commands import this package. Nodes have no credentials.
"""
