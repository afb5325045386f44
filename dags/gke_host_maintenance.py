"""
### Host maintenance of one batch

Takes a few GPU nodes, or a TPU slice, through their pending host maintenance, and gives them back healthy. The nightly
run and the patrol start one of these for each batch; the run is that batch's audit trail. Triage starts one
to reboot or reset a faulty node, to bring forward a repair that Google has booked, or to report a whole sub-block or a TPU's host.

**What it changes.** It keeps other nodes free as spares for the jobs. It cordons the nodes, evicts their pods and suspends their jobs whole, after a
checkpoint if they ask for that. Slurm's jobs run to their end, which can take days. It then sets
`cloud.google.com/perform-maintenance`, or, for nodes that go by sub-block as A4X does, asks Compute Engine to
maintain the sub-block. For a reboot it sets `cloud.google.com/perform-reboot`; a reset or a report is a call. A job with spares starts again on them at once. Any other gets its
nodes back at the end. The run undoes its own cordons, taints, suspensions and changes of Kueue quota, and nobody else's.

#### Starting one by hand

Press **Trigger**, choose the cluster, name the nodes and give a reason.

- **Dry run** is on until you turn it off. The log of `open_batch` then says what would happen.
- The nodes are taken even if their deadline is far off. The budget, PodDisruptionBudgets and
  `pitstop/do-not-disturb` still hold.
- Outside the window, or in a blackout, tick **Override the window**.
- You are asked for approval (*Required Actions*) if the cluster is in `approve`, if the batch exceeds the
  budget, or if a job or a sub-block ties in nodes that you did not name.

#### Reading a run

The graph ends in the run's outcome, and the run's note says more. A run that stood down found a reason not to go on.

| Red task | What it means | What to do |
|---|---|---|
| `open_batch` | The request was refused. Nothing changed. | Read the reason, and start a new run. |
| `drain_nodes` | A pod would not go in time, or somebody uncordoned a node. All is undone. | See to the pod or the PodDisruptionBudget that it names. |
| `trigger_maintenance` | The last check found a node no longer drained, or Google refused the call. | Read the reason. Nodes that were not triggered are released. |
| `await_restart`, `verify_health` | A node did not come back healthy. It is **quarantined**: left cordoned. | `kubectl describe node` shows why. If it shows a fault, the patrol starts triage. When it is fit, `gke_recover_node` returns it. |
| `release_nodes` | The cluster was out of reach, or maintenance is still under way. | Nothing: the patrol takes the batch over. |

#### Stopping or repeating

Mark the run failed to stop it. The patrol undoes a batch that has triggered nothing, and sees through one
that has. Clearing a task is safe, and never triggers twice. To try again, start a new run.

**Do not pause this DAG:** its runs would freeze, with nodes cordoned and jobs suspended. To stop new work,
run `pitstop pause`.
"""

from airflow.sdk import DAG, TriggerRule

from pitstop import batch, maintenance, status
from pitstop.airflow import parts
from pitstop.airflow.contexts import catalogue
from pitstop.airflow.operators import BranchingStep, Step
from pitstop.airflow.record import Record
from pitstop.airflow.waiting import Wait
from pitstop.model import BATCH_DAG

with DAG(
    BATCH_DAG,
    description="Drain a batch of GPU nodes, start their host maintenance, and give them back healthy",
    doc_md=__doc__,
    tags=["pitstop", "maintenance"],
    params={"cluster": parts.cluster_field(catalogue(__file__)), **parts.run_fields(nodes_required=True)},
    **parts.ON_DEMAND,
):
    open_batch = BranchingStep(task_id="open_batch", step=maintenance.open_batch, choose=batch.after_opening)
    record_outcome = Record(task_id="record_outcome", findings=status.summarise_batch)
    (
        parts.approve_and_claim(open_batch, "claim_budget")
        >> Step(task_id="check_drainable", step=batch.check_drainable)
        >> Wait(task_id="gather_spares", step=batch.gather_spares)
        >> Step(task_id="cordon_nodes", step=batch.cordon_nodes)
        >> parts.drain("drain_nodes")
        >> Step(task_id="trigger_maintenance", step=batch.trigger_maintenance)
        >> Step(task_id="resume_jobs_that_fit", step=batch.resume_jobs)
        >> Wait(task_id="await_restart", step=batch.await_restart)
        >> Wait(task_id="verify_health", step=batch.verify_health)
        >> parts.hand_back_nodes()
        # Not a teardown: marking a run failed while it waits for a retry would turn the run green.
        >> Step(task_id="release_nodes", step=batch.release_nodes, trigger_rule=TriggerRule.ALL_DONE)
        >> record_outcome
    )
    parts.show_outcome(record_outcome)
