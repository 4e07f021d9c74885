"""The keys under which the controller knows the owners in marks. No I/O.

A member of a tenant project can write any mark there. So a key names the project of the resource,
as in OWNER@PROJECT, and a forged mark never meets the key of something in another project. Two
kinds of owner are their own key: any in the cluster's project, and a Kubernetes object in the
project of its namespace. A mark itself never has the project.

Wherever a project is given by a string, that is its id, or empty for the cluster's own project.
"""

_SEPARATOR = "@"


def key_in(project: str, owner: str) -> str:
    """Return the key for an owner that is no Kubernetes object, such as a port pool."""
    return f"{owner}{_SEPARATOR}{project}" if project else owner


def key_of_misplaced(project: str, owner: str) -> str:
    """Return a key that no Kubernetes object has, so that the resource counts as an orphan."""
    return f"{owner}{_SEPARATOR}{project}"


def names_project(key: str) -> bool:
    return _SEPARATOR in key


def project_in(key: str) -> str:
    return key.partition(_SEPARATOR)[2]


def owner_in(key: str) -> str:
    """Return the owner as a mark has it."""
    return key.partition(_SEPARATOR)[0]
