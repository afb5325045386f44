"""
### Recover a node

Use this when Pitstop has left a faulty node, or the breaker, to a person. Your name and your reason go on record.

| Action | What it does |
|---|---|
| `return_to_service` | Verifies a quarantined node: Ready, every GPU, and the health check if there is one. It then lifts Pitstop's cordon and GKE's `report-and-replace-failed` taint. If the node still lists an Xid, the patrol takes it out again, unless a health check has passed or you tick **Its GPUs have been reset**. |
| `check` | Cordons an idle node that is in service, and runs the cluster's health checks on it. It is released if they pass, and quarantined if not. |
| `report_sub_block` | Reports the node's whole sub-block, as for a fault of its NVLink switches, in a run of `gke_host_maintenance` that drains it first. That run always asks for approval. |
| `retry_report` | Reports the host again, with the same reason and description, in a new run of `gke_report_faulty_host`. |
| `reset_breaker` | Lets nodes be quarantined and reported again, and starts the count of faults afresh. If the signals that still stand would trip it at once, those nodes are not quarantined, and stay listed as sick. In `approve`, `request_approval` makes the reset when it is approved. |

#### Starting one by hand

Press **Trigger**. Leave **Node** empty to reset the breaker. **Dry run** is on until you turn it off.

#### Reading a run

| Red task | What it means | What to do |
|---|---|---|
| `open_recovery`, `retry_report`, `report_sub_block` | The request was refused. Nothing changed. | Its log lists every cause. |
| `verify_health` | The node is not well, and stays quarantined. | Its log says why. `gke_report_faulty_host` reports it. |

A green retry or sub-block report has only been started: follow `start_report` to its run.
"""

from airflow.sdk import DAG, Param, TriggerRule

from pitstop import batch, faults, status
from pitstop.airflow import parts
from pitstop.airflow.contexts import catalogue
from pitstop.airflow.operators import BranchingStep, Step
from pitstop.airflow.record import Record
from pitstop.airflow.waiting import Wait
from pitstop.model import RECOVER_DAG

with DAG(
    RECOVER_DAG,
    description="Check a node or return it to service, retry its report, report its sub-block, or reset the breaker",
    doc_md=__doc__,
    tags=["pitstop", "faults"],
    params={
        "cluster": parts.cluster_field(catalogue(__file__)),
        "action": Param(
            type="string",
            enum=list(faults.RECOVERY_ACTIONS),
            title="Action",
            description="What to do. The DAG's page says what each one does.",
        ),
        "node": Param(
            None,
            type=["null", "string"],
            maxLength=300,
            title="Node",
            description="Empty only to reset the breaker.",
        ),
        "reason": parts.reason_field(),
        "gpus_reset": parts.switch(
            "Its GPUs have been reset",
            "For a return: the Xids that the node has shown since its boot are harmless, or over, as after `nvidia-smi --gpu-reset`.",
        ),
        "dry_run": parts.dry_run_field(),
    },
    **parts.ON_DEMAND,
):
    open_recovery = BranchingStep(
        task_id="open_recovery", step=faults.open_recovery, choose=faults.choose_recovery
    )
    release_node = Step(
        task_id="release_node", step=batch.release_and_hand_on, trigger_rule=TriggerRule.ALL_DONE
    )
    (
        parts.approve_and_claim(open_recovery, "claim_node")
        >> Step(task_id="cordon_node", step=batch.cordon_nodes)
        >> Step(task_id="begin_checks", step=faults.begin_checks)
        >> Wait(task_id="verify_health", step=batch.verify_health)
        >> release_node
    )
    (
        open_recovery
        >> [
            Step(task_id="retry_report", step=faults.retry_report),
            Step(task_id="report_sub_block", step=faults.report_sub_block),
            Step(task_id="reset_breaker", step=faults.reset_breaker),
        ]
        >> release_node
    )
    record_outcome = Record(task_id="record_outcome", findings=status.summarise_batch)
    parts.start_runs("start_report", release_node) >> record_outcome
    parts.show_outcome(record_outcome)
