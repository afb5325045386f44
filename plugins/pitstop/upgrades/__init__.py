"""Upgrades: the gate that keeps GKE's maintenance exclusions, and the rollout to a new version."""

from pitstop.model.clusters import GPU_DRIVERS
from pitstop.upgrades.freeze_form import GATE_ACTIONS, RECONCILE
from pitstop.upgrades.gate import (
    apply_exclusions,
    gate_question,
    plan_exclusions,
    record_gate_decision,
    report_status,
)
from pitstop.upgrades.operation import await_operation
from pitstop.upgrades.rollout import (
    await_gates,
    choose_step,
    judge_step,
    queue_next,
    soak_canary,
)
from pitstop.upgrades.rollout_form import UPGRADE, UPGRADE_ACTIONS
from pitstop.upgrades.rollout_opening import open_upgrade, record_rollout_decision, rollout_question
from pitstop.upgrades.start import (
    await_maintenance,
    maintain_first,
    start_upgrade,
)

__all__ = [
    "GATE_ACTIONS",
    "GPU_DRIVERS",
    "RECONCILE",
    "UPGRADE",
    "UPGRADE_ACTIONS",
    "apply_exclusions",
    "await_gates",
    "await_maintenance",
    "await_operation",
    "choose_step",
    "gate_question",
    "judge_step",
    "maintain_first",
    "open_upgrade",
    "plan_exclusions",
    "queue_next",
    "record_gate_decision",
    "record_rollout_decision",
    "report_status",
    "rollout_question",
    "soak_canary",
    "start_upgrade",
]
