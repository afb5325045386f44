"""
### Triage of a GPU fault

Quarantines one faulty node, and chooses the mildest remedy that can work. The patrol starts one run for each
incident. The remedy gets a run of its own, to which `start_remedy` links.

**What it changes.** It cordons the node. Its pods run on until the remedy drains them.

| It finds | Branch |
|---|---|
| A repair that Google has booked | `queue_booked_repair` starts it, at any hour. On A4X that takes the whole sub-block, and needs approval. |
| Xid 79, or memory past its limits | `await_booking` waits up to 6 hours for such a booking. If none comes, `queue_report`. |
| An error that a reset clears, or a missing GPU | `queue_reboot`, from GKE 1.37.0-gke.3503000 on. |
| A fault on a host that had a remedy in the last 30 days | `queue_report`. |
| An unknown code; a fault that survived a report; a reboot on an older GKE | `hand_to_person`. |

Application errors, such as Xid 13 and 31, start no run.

#### Starting one by hand

Press **Trigger**, and name the node. **Dry run** is on until you turn it off; the log of `open_triage` then
has the signals and the verdict.

#### Reading a run

Green means that a remedy was started, or that none was needed. The log of `choose_remedy` says why.

A red `hand_to_person` means that the node **stays quarantined until you act**. Reset or reboot it yourself and
return it with `gke_recover_node`, or report it with `gke_report_faulty_host`.

#### Stopping

Mark the run failed. The node stays quarantined, and the patrol leaves this incident to you.
"""

from airflow.sdk import DAG, TriggerRule

from pitstop import batch, faults, status
from pitstop.airflow import parts
from pitstop.airflow.contexts import catalogue
from pitstop.airflow.operators import BranchingStep, Step
from pitstop.airflow.record import Record
from pitstop.airflow.waiting import Wait
from pitstop.model import TRIAGE_DAG

with DAG(
    TRIAGE_DAG,
    description="Quarantine a faulty node, and choose between a reboot, a booked repair and a report",
    doc_md=__doc__,
    tags=["pitstop", "faults"],
    params={
        "cluster": parts.cluster_field(catalogue(__file__)),
        "node": parts.node_field(),
        "reason": parts.reason_field(),
        "dry_run": parts.dry_run_field(),
    },
    **parts.ON_DEMAND,
):
    open_triage = BranchingStep(task_id="open_triage", step=faults.open_triage, choose=batch.after_opening)
    close_triage = Step(
        task_id="close_triage", step=batch.release_and_hand_on, trigger_rule=TriggerRule.ALL_DONE
    )
    (
        parts.approve_and_claim(open_triage, "claim_node")
        >> Step(task_id="quarantine_node", step=faults.quarantine_node)
        >> Wait(task_id="await_booking", step=faults.await_booking, wake_on=faults.booking_settled)
        >> BranchingStep(task_id="choose_remedy", step=faults.choose_remedy)
        >> [
            Step(task_id="queue_reboot", step=faults.queue_remedy),
            Step(task_id="queue_booked_repair", step=faults.queue_remedy),
            Step(task_id="queue_report", step=faults.queue_remedy),
            Step(task_id="hand_to_person", step=faults.hand_to_person),
        ]
        >> close_triage
    )
    parts.start_runs("start_remedy", close_triage) >> Record(
        task_id="record_outcome", findings=status.summarise_batch
    )
