"""A CNI call, parsed."""

import re
from dataclasses import dataclass
from typing import Any

from k8s_neutron.cni import executable
from k8s_neutron.cni.executable import BAD_CONFIG, BAD_ENVIRONMENT, UNDECODABLE, CniError
from k8s_neutron.vif.sandbox import Sandbox

_KUBERNETES_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")
# The specification and its reference library disagree on this key.
_ATTACHMENT_KEYS = ("cni.dev/valid-attachments", "cni.dev/attachments")


@dataclass(frozen=True)
class PodName:
    """The pod that a call's CNI_ARGS name."""

    namespace: str
    name: str
    uid: str | None  # Old runtimes do not tell.

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class CniRequest:
    """The environment variables and the network configuration of one CNI call."""

    variables: dict[str, str]
    config: dict[str, Any]
    again: bool = False  # An earlier daemon may have acted on it.

    @classmethod
    def parse(cls, message: Any) -> "CniRequest":
        """Parse what the CNI plugin has sent to the daemon, or raise a CniError."""
        if not isinstance(message, dict) or message.get("protocol") != executable.PROTOCOL:
            fix = "Run k8s-neutron install-cni, and restart the daemon."
            raise CniError(UNDECODABLE, f"The daemon cannot read this request. {fix}")
        variables, config = message.get("variables"), message.get("config")
        if not (
            isinstance(variables, dict)
            and isinstance(config, dict)
            and all(type(value) is str for value in variables.values())
        ):
            raise CniError(UNDECODABLE, "The request lacks its variables or its configuration.")
        executable.validate(variables, config)
        return cls(variables, config, message.get("again") is True)

    @property
    def command(self) -> str:
        return self.variables["CNI_COMMAND"]

    @property
    def version(self) -> str:
        return str(self.config["cniVersion"])

    @property
    def network(self) -> str:
        return str(self.config["name"])

    @property
    def container(self) -> str:
        return self.variables["CNI_CONTAINERID"]

    @property
    def attachment(self) -> str:
        return executable.attachment_id(self.container, self.variables["CNI_IFNAME"])

    @property
    def sandbox(self) -> Sandbox:
        return Sandbox(self.variables["CNI_NETNS"], self.variables["CNI_IFNAME"])

    @property
    def arguments(self) -> dict[str, str]:
        """The pairs in CNI_ARGS."""
        pairs = (pair.partition("=") for pair in self.variables.get("CNI_ARGS", "").split(";"))
        return {key: value for key, _, value in pairs}

    @property
    def attaches_extras(self) -> bool:
        """True if this ADD is to attach the pod's extra interfaces. Multus does that itself.

        Multus is recognised by the IgnoreUnknown=true that it puts before the runtime's
        IgnoreUnknown=1.
        """
        chosen = self.config.get("extraInterfaces")
        if not isinstance(chosen, bool | None):
            raise CniError(BAD_CONFIG, '"extraInterfaces" must be true or false, without quotes.')
        is_under_multus = "IgnoreUnknown=true" in self.variables.get("CNI_ARGS", "").split(";")
        return not is_under_multus if chosen is None else chosen

    def for_extra(self, ifname: str, config: dict[str, Any]) -> "CniRequest":
        return CniRequest({**self.variables, "CNI_IFNAME": ifname}, config, self.again)

    def required_result(self) -> dict[str, Any]:
        if (result := self.previous_result()) is None:
            raise CniError(BAD_CONFIG, 'CHECK needs "prevResult".')
        return result

    def pod(self) -> PodName:
        args = self.arguments
        for key in ("K8S_POD_NAMESPACE", "K8S_POD_NAME"):
            if not _KUBERNETES_NAME.fullmatch(args.get(key, "")):
                raise CniError(BAD_ENVIRONMENT, f"CNI_ARGS must hold a valid {key}.")
        uid = args.get("K8S_POD_UID") or None
        return PodName(args["K8S_POD_NAMESPACE"], args["K8S_POD_NAME"], uid)

    def previous_result(self) -> dict[str, Any] | None:
        result = self.config.get("prevResult")
        if result is None:
            return None
        if not isinstance(result, dict) or not all(
            _is_list_of_objects(result.get(key) or []) for key in ("interfaces", "ips", "routes")
        ):
            raise CniError(UNDECODABLE, '"prevResult" is not a CNI result.')
        return result

    def valid_attachments(self) -> set[str] | None:
        """Return the attachments that a GC is to keep.

        Return None if the runtime has not said, which must not be read as "keep none".
        """
        lists = [self.config[key] for key in _ATTACHMENT_KEYS if key in self.config]
        valid = set()
        for listed in lists:
            if listed is None:
                continue
            if not _is_list_of_objects(listed):
                raise CniError(BAD_CONFIG, f'"{_ATTACHMENT_KEYS[0]}" must be a list of objects.')
            for attachment in listed:
                names = attachment.get("containerID"), attachment.get("ifname")
                if not all(isinstance(name, str) and name.isascii() and name for name in names):
                    raise CniError(BAD_CONFIG, 'Each attachment needs "containerID" and "ifname".')
                valid.add(executable.attachment_id(*names))
        return valid if lists else None


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
