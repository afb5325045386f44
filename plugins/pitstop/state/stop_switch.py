"""What is kept of the stop switch outside the ledger."""

from typing import Literal

from pitstop.state.audit import AuditRecord
from pitstop.state.ledger import StopSwitch
from pitstop.state.stored import StoredModel


class StopSwitchCopy(StoredModel, frozen=True):
    version: Literal[1] = 1
    pause: StopSwitch | None = None  # a copy of the ledger's, with which a new ledger begins
    records: tuple[AuditRecord, ...] = ()  # of its uses, until the patrol has seen them into the audit store
