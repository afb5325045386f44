"""
### Nightly host maintenance

Plans one maintenance window, starts a `gke_host_maintenance` run for each batch, waits for them and
reports. It changes no node itself, but can start the maintenance of a reservation's unused hosts.

- Idle nodes go as soon as the budget allows.
- Busy nodes wait until their deadline is near, since their job may end first, and then for low activity.
- Nodes that share a job, an NVLink domain or a TPU slice go together, so that a job stops once.
- A pool with a policy of its own goes in its own windows, mode and budget.
- A job moves to spare nodes if there are any, and otherwise waits for its own.

The log of `plan_night` begins with the jobs that stop. It has a reason for every node that is taken or left, and a
forecast of the later nights.

| Mode | What a run does |
|---|---|
| `dry_run` | Plans, and stops there. |
| `approve` | Starts ahead of the window and asks once, under *Required Actions*. No answer means no. |
| `auto` | Starts when the window opens. Only a batch that exceeds the budget asks, in its own run. |

#### Starting one by hand

Press **Trigger**. **Dry run** is on until you turn it off. The run takes the window that is open, or waits
for the next. **Override the window** starts at once, and needs a reason. **Nodes** narrows the plan; to take
a node that is not due yet, use `gke_host_maintenance`.

#### Reading a run

A quiet night is green. A red night means that a batch failed or was deleted, or that planning failed:
`record_night` names each one, and `start_batches` links to their runs.

After `max_failures` failed batches no more start for `failure_memory`. To end that sooner, mend the cause
and take one node through `gke_host_maintenance` by hand.

Marking this run failed does not stop batches that it has started. To stop them all, run `pitstop pause`:
those that have triggered nothing are undone, and the rest finish.
"""

from airflow.sdk import DAG, TriggerRule, XComArg

from pitstop import maintenance, status
from pitstop.airflow import parts
from pitstop.airflow.approval import Approval
from pitstop.airflow.contexts import catalogue
from pitstop.airflow.operators import BranchingStep, Step
from pitstop.airflow.record import Record
from pitstop.airflow.waiting import Wait

# A broken file is left out here, and reported by cluster_file_errors.py.
for name, file in catalogue(__file__).clusters.items():
    with DAG(
        f"gke_nightly_maintenance__{name}",
        description=f"Plan and run the maintenance windows of {name}",
        doc_md=parts.runbook(__doc__, file),
        tags=["pitstop", "maintenance", f"cluster:{name}"],
        schedule=parts.nightly_schedule(file.settings),
        params=parts.run_fields(nodes_required=False),
        is_paused_upon_creation=not file.settings.connections.google,
        max_active_runs=8,  # a slow night must hold up neither the next one nor a dry run
        **parts.DAG_DEFAULTS,
    ):
        plan_night = BranchingStep(
            task_id="plan_night", step=maintenance.plan_night, choose=maintenance.after_plan
        )
        request_approval = Approval(
            task_id="request_approval",
            question=maintenance.night_question,
            record=maintenance.record_night_decision,
            op_kwargs={"plan": XComArg(plan_night, "plan")},
        )
        await_window = Wait(
            task_id="await_window",
            step=maintenance.window_open,
            trigger_rule=TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS,
        )
        queue_batches = Step(
            task_id="queue_batches",
            step=maintenance.queue_batches,
        )
        await_batches = Wait(
            task_id="await_batches",
            step=maintenance.await_batches,
            trigger_rule=TriggerRule.ALL_DONE,  # some batches may be running although one did not start
        )
        unused_hosts = Step(task_id="maintain_unused_hosts", step=maintenance.maintain_unused_hosts)
        record_night = Record(
            task_id="record_night",
            findings=status.summarise_night,
            reports=True,
        )

        plan_night >> [request_approval, await_window]
        request_approval >> await_window >> queue_batches
        parts.start_runs("start_batches", queue_batches) >> await_batches >> record_night
        queue_batches >> unused_hosts >> record_night
        parts.show_outcome(record_night)

        # After the wiring, so that these add no edge along which a branch or a rejection would skip a task.
        queue_batches.add_op_kwargs(
            plan=XComArg(request_approval, "plan"), decision=XComArg(request_approval, "decision")
        )
        await_batches.add_op_kwargs(run_ids=XComArg(queue_batches, "run_ids"))
        record_night.add_op_kwargs(
            first_plan=XComArg(plan_night, "plan"),
            plan=XComArg(queue_batches, "plan"),
            run_ids=XComArg(queue_batches, "run_ids"),
        )
