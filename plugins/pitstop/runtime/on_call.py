"""How a step reaches the people on call."""

from collections.abc import Collection

from pitstop.model.runs import RunRef


class OnCall:
    """The line to the people on call, which works without the cluster. Outside a run it leads nowhere."""

    def notify(self, reason: str, message: str, run: RunRef, namespaces: Collection[str] = ()) -> None:
        """Send an alert about workloads in these namespaces. A channel that fails gets it later."""

    def remind(self, key: str, reason: str, message: str, run: RunRef) -> None:
        """As `notify`, but at most once an hour for each key."""

    def was_sent(self, key: str) -> bool:
        return False

    def note_sent(self, key: str) -> None:
        """For an hour."""

    def has_unsent(self) -> bool:
        return False

    def resend(self) -> None:
        """Try the alerts that were kept."""

    def looked(self, *, saw_all: bool) -> None:
        """The patrol's heartbeat."""
