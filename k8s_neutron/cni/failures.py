"""Gives each kind of failure its CNI error code."""

import contextlib
from collections.abc import Iterator

from k8s_neutron.cni import executable
from k8s_neutron.cni.executable import CniError
from k8s_neutron.runtime.outcome import Outage, Problem
from k8s_neutron.vif import netns


@contextlib.contextmanager
def as_cni_errors() -> Iterator[None]:
    try:
        yield
    except netns.NotANamespace as path:
        message = f"CNI_NETNS {path} is not a network namespace."
        raise CniError(executable.BAD_ENVIRONMENT, message) from None
    except netns.NodesOwnNamespace as path:
        message = f"CNI_NETNS {path} is the node's own network namespace. Name a pod's."
        raise CniError(executable.BAD_NAMESPACE, message) from None
    except Outage as outage:
        raise CniError(executable.TRY_AGAIN, str(outage)) from None
    except Problem as problem:
        raise CniError(executable.FAILED, str(problem)) from None
    except OSError as error:
        raise CniError(executable.IO_FAILURE, f"The plugin has failed: {error}") from None
