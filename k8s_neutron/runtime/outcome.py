"""The ways in which a piece of work ends short of done."""

from dataclasses import dataclass

from k8s_neutron.runtime.reasons import Reason


@dataclass(frozen=True)
class Requeue:
    """Nothing is wrong, but something must be looked at again, within so many seconds."""

    reason: str
    within: float = 5.0
    polls: bool = True  # If not, whoever ends the wait puts the key back on the queue.


Outcome = Requeue | None


class Problem(Exception):
    """A failure that one line explains: what happened, and what to do. Never a traceback."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(" ".join(message.split()))
        self.reason = reason  # It is in CamelCase, as an Event's reason.


class Outage(Problem):
    """A service does not answer. Even a process that is starting waits for it."""

    def __init__(self, reason: str, message: str, retry_after: float = 0) -> None:
        """Take as retry_after the seconds for which the service has asked to be left alone."""
        super().__init__(reason, message)
        self.retry_after = retry_after


class Fatal(Problem):
    """The process must not go on, even where it would otherwise retry."""


class BadSetting(Problem):
    """An option or a flag has a value that cannot be used."""

    def __init__(self, option: str, message: str) -> None:
        super().__init__(Reason.BAD_SETTING, f"{option}: {message}")


class UsageError(Problem):
    """A command's arguments make no sense."""

    def __init__(self, message: str) -> None:
        super().__init__("WrongWords", message)


class NotFound(Problem):
    """A command was asked about something that does not exist."""

    def __init__(self, message: str) -> None:
        super().__init__("NotFound", message)
