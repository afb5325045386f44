"""The ledger's store. Deleting the ledger ends its claims, but never a pause."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from operator import call

from pitstop.clients.errors import Conflict, Unavailable
from pitstop.clients.kubernetes.api import KubeApi
from pitstop.model.errors import PitstopError
from pitstop.runtime.store import Share, Store
from pitstop.state.ledger import Ledger
from pitstop.state.stop_switch import StopSwitchCopy


class LedgerStore(Store[Ledger]):
    """The pause stays in the ledger, so that one compare-and-swap decides between a pause and a claim."""

    def __init__(self, api: KubeApi, share: Share = call) -> None:
        super().__init__(api, "ledger", Ledger, share)
        self.copy_of_switch = Store(api, "stop-switch", StopSwitchCopy)

    def update(self, change: Callable[[Ledger], Ledger]) -> Ledger:
        after = super().update(change)
        if after.paused(datetime.now(UTC)):  # whoever paused may have failed to make the copy
            with suppress(PitstopError, Unavailable, Conflict):
                self.copy_of_switch.update(self.with_pause)
        return after

    def with_pause(self, switch: StopSwitchCopy) -> StopSwitchCopy:
        """The ledger is read after the copy, so a writer that is overtaken cannot leave a stale one."""
        return switch.replace(pause=self.read().stop_switch)

    def _when_missing(self) -> Ledger:
        return Ledger(stop_switch=self.copy_of_switch.read().pause)
