"""The kinds of work for which a run can hold nodes."""

from enum import StrEnum

from pitstop.model.runs import BATCH_DAG, RECOVER_DAG, REPORT_DAG, TRIAGE_DAG, UPGRADE_DAG


class OperationType(StrEnum):
    MAINTENANCE = "maintenance"
    LAST_CALL = "last_call"
    TRIAGE = "triage"
    REBOOT = "reboot"
    REPAIR = "repair"  # that Google has booked, started early
    AWAITED_REPAIR = "awaited_repair"  # that Google has booked, and that cannot be started early
    REPORT = "report"
    RETURN = "return"
    UPGRADE = "upgrade"

    @property
    def dag_id(self) -> str:
        return {
            OperationType.TRIAGE: TRIAGE_DAG,
            OperationType.REPORT: REPORT_DAG,
            OperationType.RETURN: RECOVER_DAG,
            OperationType.UPGRADE: UPGRADE_DAG,
        }.get(self, BATCH_DAG)

    @property
    def mode_key(self) -> str:
        """Its key under `modes` in a cluster file."""
        return {
            OperationType.LAST_CALL: "last_calls",
            OperationType.TRIAGE: "quarantine",
            OperationType.RETURN: "quarantine",
            OperationType.REPORT: "reports",
            OperationType.UPGRADE: "upgrades",
        }.get(self, "maintenance")

    @property
    def phrase(self) -> str:
        """What is done, as it reads before the names of nodes."""
        return {
            OperationType.MAINTENANCE: "maintenance of",
            OperationType.LAST_CALL: "last call for",
            OperationType.TRIAGE: "quarantine of",
            OperationType.REBOOT: "reboot of",
            OperationType.REPAIR: "booked repair of",
            OperationType.AWAITED_REPAIR: "drain for the booked repair of",
            OperationType.REPORT: "faulty-host report for",
            OperationType.RETURN: "return to service of",
            OperationType.UPGRADE: "upgrade of",
        }[self]

    @property
    def is_host_event(self) -> bool:
        """Whether it is about the node's pending maintenance event."""
        return self in {
            OperationType.MAINTENANCE,
            OperationType.LAST_CALL,
            OperationType.REPAIR,
            OperationType.AWAITED_REPAIR,
        }
