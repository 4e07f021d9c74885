"""The node's own files, for a program that may run in a container with the node's / mounted."""

import os
from pathlib import Path

ROOT_VARIABLE = "K8S_NEUTRON_HOST_ROOT"

_MOST_LINKS = 40  # The kernel's limit.


def on_host(path: str | Path) -> Path:
    """Return the path by which this process reaches an absolute path of the node.

    Symbolic links are followed here, since the kernel would look for an absolute one's target in
    the container.
    """
    root = Path(os.environ.get(ROOT_VARIABLE) or "/")
    if root == Path("/"):
        return Path(path)
    reached, ahead, links = Path("/"), list(Path(path).parts), 0
    while ahead:
        step = Path(os.path.normpath(reached / ahead.pop(0)))
        mounted = root.joinpath(*step.parts[1:])
        if links < _MOST_LINKS and os.path.islink(mounted):  # noqa: PTH114 - It never raises.
            ahead[:0] = mounted.readlink().parts
            links += 1
        else:
            reached = step
    return root.joinpath(*reached.parts[1:])
