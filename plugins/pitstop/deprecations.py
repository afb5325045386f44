"""The names of release 0.1.0 that have changed. They still work, with a warning that gives the new one.

DAG files use them, and so do runs that were deferred under that release: a trigger stores its check by name.
"""

import sys
import warnings
from functools import partial
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, TypeVar

T = TypeVar("T", bound=type)

# `module:name`, under `pitstop`; or `Class.attribute`, for a class that is decorated `with_old_names`.
RENAMED = {
    "airflow.sites:catalogue": "airflow.contexts:catalogue",
    "checks.batch:drain_can_move": "batch.drain:drain_can_move",
    "checks.batch:may_claim": "batch:may_claim",
    "checks.batch:restart_can_move": "batch:restart_can_move",
    "checks.batch:verdict_can_move": "batch:verdict_can_move",
    "checks.faults:booking_settled": "faults:booking_settled",
    "checks.findings:of_batch": "status:summarise_batch",
    "checks.findings:of_gate": "status:summarise_gate",
    "checks.findings:of_night": "status:summarise_night",
    "checks.findings:of_patrol": "status:summarise_patrol",
    "checks.findings:of_upgrade": "status:summarise_upgrade",
    "checks.gate:cluster_is_free": "upgrades:cluster_is_free",
    "checks.night:batches_ended": "maintenance:batches_ended",
    "checks.night:window_open": "maintenance:window_open",
    "checks.patrol:has_work": "patrol:has_work",
    "checks.report:repair_has_news": "faults:repair_has_news",
    "checks.report:start_can_move": "faults:start_can_move",
    "checks.report:status_reached": "faults:status_reached",
    "checks.report:vm_is_back": "faults:vm_is_back",
    "checks.resumed:jobs_have_news": "batch.jobs.hand_back:jobs_have_news",
    "checks.site:Links": "runtime.context:Clients",
    "checks.site:LostClaim": "runtime.context:LostClaim",
    "checks.site:Progress": "runtime:Progress",
    "checks.site:Site": "runtime:ClusterContext",
    "checks.site:ledger_of": "runtime.context:ledger_of",
    "checks.site:upgrades_of": "runtime.context:upgrades_of",
    "checks.site:utc_now": "runtime.context:utc_now",
    "checks.site:with_form_blackouts": "runtime.context:with_form_blackouts",
    "checks.survey:around": "runtime.inventory:around",
    "checks.survey:in_namespace": "runtime.inventory:in_namespace",
    "checks.survey:members": "runtime.inventory:read_named",
    "checks.survey:sub_block_use": "runtime.inventory:sub_block_use",
    "checks.survey:survey": "runtime.inventory:read_all",
    "checks.survey:survey_nodes": "runtime.inventory:read_nodes",
    "checks.survey:with_workloads": "runtime.inventory:with_workloads",
    "checks.upgrade:gates_can_move": "upgrades:gates_can_move",
    "checks.upgrade:gke_is_free": "upgrades:gke_is_free",
    "checks.upgrade:maintenance_is_over": "upgrades:maintenance_is_over",
    "checks.upgrade:operation_has_news": "upgrades:operation_has_news",
    "checks.upgrade:soak_can_move": "upgrades:soak_can_move",
    "core.clusters:Scope": "model:Scope",
    "core.errors:GaveUp": "model:GaveUp",
    "core.errors:InputError": "model:InputError",
    "core.errors:PitstopError": "model:PitstopError",
    "core.errors:StandDown": "model:StandDown",
    "core.gke:FAULT_BEHAVIORS": "model:FAULT_BEHAVIORS",
    "core.runs:BATCH_DAG": "model:BATCH_DAG",
    "core.runs:RECOVER_DAG": "model:RECOVER_DAG",
    "core.runs:REPORT_DAG": "model:REPORT_DAG",
    "core.runs:TRIAGE_DAG": "model:TRIAGE_DAG",
    "core.runs:UPGRADE_DAG": "model:UPGRADE_DAG",
    "steps.claim:claim_budget": "batch:claim_budget",
    "steps.fence:check_drainable": "batch:check_drainable",
    "steps.fence:fence_nodes": "batch:cordon_nodes",
    "steps.freeze_form:ACTIONS": "upgrades:GATE_ACTIONS",
    "steps.freeze_form:RECONCILE": "upgrades:RECONCILE",
    "steps.gate:apply_exclusions": "upgrades:apply_exclusions",
    "steps.gate:plan_exclusions": "upgrades:plan_exclusions",
    "steps.gate:question": "upgrades:gate_question",
    "steps.gate:report_status": "upgrades:report_status",
    "steps.incidents:fence_faulty_nodes": "patrol:quarantine_faulty_nodes",
    "steps.night:after_plan": "maintenance:after_plan",
    "steps.night:await_batches": "maintenance:await_batches",
    "steps.night:plan_night": "maintenance:plan_night",
    "steps.night:question": "maintenance:night_question",
    "steps.night:queue_batches": "maintenance:queue_batches",
    "steps.patrol:queue_batches": "patrol:queue_batches",
    "steps.patrol:settle_abandoned": "patrol:settle_abandoned",
    "steps.pause:resume_jobs": "batch:resume_jobs",
    "steps.pause:resume_jobs_that_fit": "batch:resume_jobs_that_fit",
    "steps.recover:ACTIONS": "faults.recover:ACTIONS_OF_0_1_0",
    "steps.recover:after_opening": "faults:choose_recovery",
    "steps.recover:begin_checks": "faults:begin_checks",
    "steps.recover:open_recovery": "faults:open_recovery",
    "steps.recover:reset_breaker": "faults:reset_breaker",
    "steps.recover:retry_report": "faults:retry_report",
    "steps.release:release_and_hand_on": "batch:release_and_hand_on",
    "steps.release:release_nodes": "batch:release_nodes",
    "steps.repair:await_repair": "faults:await_repair",
    "steps.repair:await_vm": "faults:await_vm",
    "steps.repair:read_reservation_mode": "faults:read_reservation_mode",
    "steps.repair:read_vm_state": "faults:read_vm_state",
    "steps.repair:record_start_decision": "faults:record_start_decision",
    "steps.repair:start_question": "faults:start_question",
    "steps.repair:start_vm": "faults:start_vm",
    "steps.report:await_status": "faults:await_status",
    "steps.report:handle_failure": "faults:handle_failure",
    "steps.report:open_report": "faults:open_report",
    "steps.report:read_status": "faults:read_status",
    "steps.report:report_host": "faults:report_host",
    "steps.request:after_opening": "batch:after_opening",
    "steps.request:open_batch": "maintenance:open_batch",
    "steps.rollout:await_gates": "upgrades:await_gates",
    "steps.rollout:choose_step": "upgrades:choose_step",
    "steps.rollout:judge_step": "upgrades:judge_step",
    "steps.rollout:queue_next": "upgrades:queue_next",
    "steps.rollout:soak_canary": "upgrades:soak_canary",
    "steps.rollout_form:ACTIONS": "upgrades:UPGRADE_ACTIONS",
    "steps.rollout_form:UPGRADE": "upgrades:UPGRADE",
    "steps.rollout_opening:open_upgrade": "upgrades:open_upgrade",
    "steps.rollout_opening:question": "upgrades:rollout_question",
    "steps.rollout_opening:record_decision": "upgrades:record_rollout_decision",
    "steps.triage:await_booking": "faults:await_booking",
    "steps.triage:choose_remedy": "faults:choose_remedy",
    "steps.triage:hand_to_person": "faults:hand_to_person",
    "steps.triage:open_triage": "faults:open_triage",
    "steps.triage:quarantine_node": "faults:quarantine_node",
    "steps.triage:queue_remedy": "faults:queue_remedy",
    "steps.trigger:trigger_maintenance": "batch:trigger_maintenance",
    "steps.upgrade:await_maintenance": "upgrades:await_maintenance",
    "steps.upgrade:await_operation": "upgrades:await_operation",
    "steps.upgrade:maintain_first": "upgrades:maintain_first",
    "steps.upgrade:start_upgrade": "upgrades:start_upgrade",
    "steps.verify:await_restart": "batch:await_restart",
    "steps.verify:verify_health": "batch:verify_health",
    "ClusterContext.file": "pinned_config",
    "ClusterContext.current": "live_config",
    "ClusterContext.links": "clients",
    "ClusterContext.casebook": "fault_history",
    "Node.ailment": "unhealthy_reason",
    "Node.notes": "annotations",
    "Node.fence": "cordon",
    "Node.fenced_by": "cordoned_by",
    "Node.marked_by": "claimed_by",
    "Node.taints_but": "taints_without",
}
_MODULES = {f"pitstop.{old.partition(':')[0]}" for old in RENAMED if ":" in old}
_PACKAGES = {name.rpartition(".")[0] for name in _MODULES}


class RenamedWarning(DeprecationWarning):
    pass


class _OldModules:
    """A finder and loader for `sys.meta_path`, which Python asks only about modules that have no file."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        loader: Any = self
        return (
            ModuleSpec(name, loader, is_package=name in _PACKAGES) if name in _MODULES | _PACKAGES else None
        )

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_in_module, module.__name__)


def install() -> None:
    sys.meta_path.append(_OldModules())
    if not sys.warnoptions:  # Python would hide these from everybody but the author of a script
        warnings.simplefilter("default", RenamedWarning)


def with_old_names(cls: T) -> T:
    for old, new in RENAMED.items():
        owner, _, name = old.partition(".")
        if owner == cls.__name__:
            setattr(cls, name, property(partial(_in_class, old, new)))
    return cls


def _in_module(module: str, name: str) -> Any:
    if (new := RENAMED.get(f"{module.removeprefix('pitstop.')}:{name}")) is None:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    advice = "`pitstop init` refreshes the DAG files that it wrote"
    warnings.warn(
        f"{module}.{name} is now pitstop.{new.replace(':', '.')}. {advice}.", RenamedWarning, stacklevel=2
    )
    return resolve_name(f"pitstop.{new}")


def _in_class(old: str, new: str, instance: object) -> Any:
    warnings.warn(f"{old} is now {type(instance).__name__}.{new}", RenamedWarning, stacklevel=2)
    return getattr(instance, new)
