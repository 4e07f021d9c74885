"""The words for what a command cannot know, since its user may not read something."""

from k8s_neutron.runtime.outcome import NotFound

OPENSTACK = "OpenStack"


def unknown(question: str, hidden: str) -> str:
    """Return a sentence without its full stop."""
    return f"{question} is unknown, since you may not read {hidden}"


class Unreadable(NotFound):
    """A command was asked about something that its user may not read, and that may not exist."""

    def __init__(self, question: str, hidden: str) -> None:
        super().__init__(f"{unknown(question, hidden)}.")
        self.hidden = hidden
