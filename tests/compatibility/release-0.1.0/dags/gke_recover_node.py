"""
### Recover a node

For what Pitstop leaves to a person. Your name and your reason go on record.

| Action | What it does |
|---|---|
| `return_to_service` | Verifies a quarantined node: Ready, every GPU, and the health check if there is one. It then lifts Pitstop's cordon and GKE's `report-and-replace-failed` taint. Xid errors that it shows already are taken as judged by you. |
| `retry_report` | Reports the host again, with the same reason and description, in a new run of `gke_report_faulty_host`. |
| `reset_breaker` | Lets the patrol quarantine nodes again. If the signals that still stand would trip it at once, they are set aside, and those nodes stay in service. |

#### Starting one by hand

Press **Trigger**. Leave **Node** empty to reset the breaker. **Dry run** is on until you turn it off.

#### Reading a run

| Red task | What it means | What to do |
|---|---|---|
| `open_recovery`, `retry_report` | The request was refused. Nothing changed. | Its log lists every cause. |
| `verify_health` | The node is not well, and stays quarantined. | Its log says why. `gke_report_faulty_host` reports it. |

A green retry has only started the report: follow `start_report` to its run.
"""

from airflow.sdk import DAG, Param, TriggerRule

from pitstop.airflow import parts
from pitstop.airflow.operators import BranchingStep, Step
from pitstop.airflow.record import Record
from pitstop.airflow.sites import catalogue
from pitstop.airflow.waiting import Wait
from pitstop.checks import batch, findings
from pitstop.core.runs import RECOVER_DAG
from pitstop.steps import fence, recover, release, verify

with DAG(
    RECOVER_DAG,
    description="Return a quarantined node to service, retry its report, or reset the breaker",
    doc_md=__doc__,
    tags=["pitstop", "faults"],
    params={
        "cluster": parts.cluster_field(catalogue(__file__)),
        "action": Param(
            type="string",
            enum=list(recover.ACTIONS),
            title="Action",
            description="Retry a failed report, return a quarantined node to service, or reset the breaker.",
        ),
        "node": Param(
            None,
            type=["null", "string"],
            maxLength=300,
            title="Node",
            description="Empty only to reset the breaker.",
        ),
        "reason": parts.reason_field(),
        "dry_run": parts.dry_run_field(),
    },
    **parts.ON_DEMAND,
):
    open_recovery = BranchingStep(
        task_id="open_recovery", step=recover.open_recovery, choose=recover.after_opening
    )
    release_node = Step(
        task_id="release_node", step=release.release_and_hand_on, trigger_rule=TriggerRule.ALL_DONE
    )
    (
        parts.approve_and_claim(open_recovery, "claim_node")
        >> Step(task_id="cordon_node", step=fence.fence_nodes)
        >> Step(task_id="begin_checks", step=recover.begin_checks)
        >> Wait(task_id="verify_health", step=verify.verify_health, wake_on=batch.verdict_can_move)
        >> release_node
    )
    (
        open_recovery
        >> [
            Step(task_id="retry_report", step=recover.retry_report),
            Step(task_id="reset_breaker", step=recover.reset_breaker),
        ]
        >> release_node
    )
    parts.start_runs("start_report", release_node) >> Record(
        task_id="record_outcome", findings=findings.of_batch
    )
