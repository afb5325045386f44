"""
### Report a faulty host

Reports one node's host to Google as faulty, waits for the VM to come back on sound hardware, and returns the
node to service. Google calls this a last resort: for an Xid error, start with `gke_triage_gpu_fault`.

**It destroys the data on the node's Local SSD, and the node may be away for two weeks or more.**

**What it changes.** It cordons the node, evicts its pods, and suspends its Jobs whole. It resumes them as soon
as the node is empty, and then sets `cloud.google.com/fault-behavior`.

| The reservation's mode | Branch | What happens |
|---|---|---|
| `ALL_CAPACITY` (A4X, A4X Max) | `await_same_host` | No limit on reports. The VM waits for its own host: 3 to 14 days or more. |
| `HIGHLY_AVAILABLE_CAPACITY` (A4, A3) | `await_spare_host` | Reports count against a monthly allowance. The VM moves to a spare host, if there is one. |

A VM that stays `TERMINATED` has to be started. `approve_start` asks you, unless `reports.start_vm` is `auto`.

#### Starting one by hand

Press **Trigger**. **Dry run** is on until you turn it off; the log of `open_report` then lists every
requirement that the node does not meet.

| Reason | Choose it when |
|---|---|
| `PERFORMANCE` | Its GPUs are slower than the others, with no Xid and no corruption. |
| `SDC` | Data is corrupted, with no crash. |
| `XID` | A GPU error with an Xid code does not go away. |
| `unspecified` | You cannot tell. |

#### Reading a run

A run that waits for days is normal, and holds no worker. `OperationDONE` means reported, not repaired.

| Red task | What it means | What to do |
|---|---|---|
| `open_report` | The node cannot be reported. Nothing changed. | Its log lists every cause. |
| `drain_node` | A pod would not go. The node stays quarantined. | See to the pod, and start a new run. |
| `handle_error` | GKE found a requirement unmet. The node stays quarantined. | Its log has the error and the next step. |
| `handle_operation_failed` | Compute Engine failed. The node stays quarantined. | After a transient failure `start_retry` links to the next try. Otherwise use `gke_recover_node`. |
| `verify_health` | The VM is back, but the node is not well. It stays quarantined. | Take it to Cloud Customer Care. |

#### Stopping or repeating

A report cannot be taken back. If you mark the run failed after `report_host`, the patrol starts another that
goes on waiting. Clearing a task never reports twice. Never delete the VM in mid-report.
"""

from airflow.sdk import DAG, Param, TriggerRule

from pitstop import batch, faults, status
from pitstop.airflow import parts
from pitstop.airflow.approval import Approval
from pitstop.airflow.contexts import catalogue
from pitstop.airflow.operators import BranchingStep, Step
from pitstop.airflow.record import Record
from pitstop.airflow.waiting import Wait
from pitstop.model import FAULT_BEHAVIORS, REPORT_DAG

JOIN = TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS


def await_status(task_id: str, status: str) -> Wait:
    return Wait(task_id=task_id, step=faults.await_status, op_kwargs={"status": status})


def await_repair(task_id: str, mode: str, host: str) -> Wait:
    return Wait(
        task_id=task_id,
        task_display_name=f"{mode}: await {host}",
        step=faults.await_repair,
    )


with DAG(
    REPORT_DAG,
    description="Report a node's host as faulty, wait for its repair or replacement, and give it back healthy",
    doc_md=__doc__,
    tags=["pitstop", "faults"],
    params={
        "cluster": parts.cluster_field(catalogue(__file__)),
        "node": parts.node_field(),
        "reason": Param(
            "unspecified",
            type="string",
            enum=list(FAULT_BEHAVIORS),
            title="Reason",
            description="Slow GPUs, silent data corruption, or an Xid error. The report destroys Local SSD data.",
        ),
        "description": Param(
            None,
            type=["null", "string"],
            format="multiline",
            maxLength=1000,
            title="Description",
            description="Symptoms, codes and times, for Google's repair team and the audit record.",
        ),
        "dry_run": parts.dry_run_field(),
    },
    **parts.ON_DEMAND,
):
    open_report = BranchingStep(task_id="open_report", step=faults.open_report, choose=batch.after_opening)
    read_status = BranchingStep(task_id="read_status", step=faults.read_status)
    read_mode = BranchingStep(task_id="read_reservation_mode", step=faults.read_reservation_mode)
    read_vm_state = BranchingStep(task_id="read_vm_state", step=faults.read_vm_state, trigger_rule=JOIN)
    approve_start = Approval(
        task_id="approve_start", question=faults.start_question, record=faults.record_start_decision
    )
    start_vm = Wait(task_id="start_vm", step=faults.start_vm, trigger_rule=JOIN)
    await_vm = Wait(task_id="await_vm", step=faults.await_vm, trigger_rule=JOIN)
    verify_health = Wait(task_id="verify_health", step=batch.verify_health)
    release_node = Step(
        task_id="release_node", step=batch.release_and_hand_on, trigger_rule=TriggerRule.ALL_DONE
    )

    (
        parts.approve_and_claim(open_report, "claim_node")
        >> Step(task_id="check_drainable", step=batch.check_drainable)
        >> Step(task_id="cordon_node", step=batch.cordon_nodes)
        >> parts.drain("drain_node")
        >> Step(task_id="resume_jobs", step=batch.resume_jobs)
        >> Step(task_id="report_host", step=faults.report_host)
        >> await_status("await_pods_evicted", "PodsEvicted")
        >> await_status("await_operation_running", "OperationRUNNING")
        >> await_status("await_operation_done", "OperationDONE")
        >> read_status
        >> read_mode
        >> [
            await_repair("await_same_host", "ALL_CAPACITY", "the same host"),
            await_repair("await_spare_host", "HIGHLY_AVAILABLE_CAPACITY", "a spare host"),
        ]
        >> read_vm_state
        >> [approve_start, start_vm, await_vm]
    )
    approve_start >> start_vm >> await_vm >> verify_health >> release_node
    (
        read_status
        >> [
            Step(task_id="handle_error", step=faults.handle_failure),
            Step(task_id="handle_operation_failed", step=faults.handle_failure),
        ]
        >> release_node
    )
    record_outcome = Record(task_id="record_outcome", findings=status.summarise_batch)
    parts.start_runs("start_retry", release_node) >> record_outcome
    parts.show_outcome(record_outcome)
