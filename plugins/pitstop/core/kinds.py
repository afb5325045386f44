"""The kinds of work for which a run can hold nodes."""

from enum import StrEnum

from pitstop.core.runs import BATCH_DAG, RECOVER_DAG, REPORT_DAG, TRIAGE_DAG, UPGRADE_DAG


class Kind(StrEnum):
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
            Kind.TRIAGE: TRIAGE_DAG,
            Kind.REPORT: REPORT_DAG,
            Kind.RETURN: RECOVER_DAG,
            Kind.UPGRADE: UPGRADE_DAG,
        }.get(self, BATCH_DAG)

    @property
    def mode_key(self) -> str:
        """Its key under `modes` in a cluster file."""
        return {
            Kind.LAST_CALL: "last_calls",
            Kind.TRIAGE: "quarantine",
            Kind.RETURN: "quarantine",
            Kind.REPORT: "reports",
            Kind.UPGRADE: "upgrades",
        }.get(self, "maintenance")

    @property
    def phrase(self) -> str:
        """What is done, as it reads before the names of nodes."""
        return {
            Kind.MAINTENANCE: "maintenance of",
            Kind.LAST_CALL: "last call for",
            Kind.TRIAGE: "quarantine of",
            Kind.REBOOT: "reboot of",
            Kind.REPAIR: "booked repair of",
            Kind.AWAITED_REPAIR: "drain for the booked repair of",
            Kind.REPORT: "faulty-host report for",
            Kind.RETURN: "return to service of",
            Kind.UPGRADE: "upgrade of",
        }[self]

    @property
    def is_host_event(self) -> bool:
        """Whether it is about the node's pending maintenance event."""
        return self in {Kind.MAINTENANCE, Kind.LAST_CALL, Kind.REPAIR, Kind.AWAITED_REPAIR}
