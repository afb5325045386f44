"""Parts of scenarios about faulty hosts, and the paths that their runs take through the graphs."""

import yaml

from tests.conftest import ROOT
from tests.rig.scenarios import CLEAR, TRAIN

GPU = {"name": "gpu"} | CLEAR
REBOOTS_SAFELY = "1.37.0-gke.3503000"
BEHAVIOR = "cloud.google.com/fault-behavior"
STATUS = "cloud.google.com/report-and-replace-status"
FAILED_TAINT = "cloud.google.com/report-and-replace-failed"
HEALTH_CHECK = {"health_check": {"cron_job": "gpu-health"}}
PAIR_CHECK = {"health_check": {"checks": [{"cron_job": "gpu-pair", "nodes": 2, "min_bandwidth": 300}]}}
STANDBY, PROBATION = "pitstop/standby", "pitstop/probation"
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
ROAMING = TRAIN | {"pinned": False}  # it may run on any node

REPORTING = [
    *(
        "open_report",
        "claim_node",
        "check_drainable",
        "cordon_node",
        "drain_node",
        "resume_jobs",
        "report_host",
    ),
    *("await_pods_evicted", "await_operation_running", "await_operation_done", "read_status", "release_node"),
]
REPAIRED = [
    *REPORTING,
    "read_reservation_mode",
    "read_vm_state",
    "await_vm",
    "verify_health",
    "record_outcome",
]
TRIAGING = [
    *("open_triage", "claim_node", "quarantine_node", "restart_jobs"),
    *("await_booking", "choose_remedy", "close_triage"),
]
HANDED_ON = [*TRIAGING, "start_remedy", "record_outcome"]
BATCH = [
    *("open_batch", "claim_budget", "check_drainable", "gather_spares", "cordon_nodes", "drain_nodes"),
    *("trigger_maintenance", "resume_jobs_that_fit", "await_restart", "verify_health", "hand_back"),
    *("release_nodes", "record_outcome"),
]


def install_health_check(rig, name="health-check"):
    *_, template = yaml.safe_load_all((ROOT / f"include/workloads/{name}.yaml").read_text())
    rig.box.kube.create("/apis/batch/v1/namespaces/pitstop/cronjobs", template)


def report_with_kubectl(rig, node, behavior="PERFORMANCE"):
    rig.box.kube.patch_node(node, {"metadata": {"labels": {BEHAVIOR: behavior}}})


def incident(rig, node="gpu", **fault):
    """Break the node, and return the run that the patrol starts for it."""
    rig.box.inject_fault(node, **fault)
    (run,) = rig.patrol().children
    return run


def claim_of(run):
    return run.record["batches"][0]["claim"]


def reasons(rig):
    return [reason for reason, _ in rig.alerts()]
