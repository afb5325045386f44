"""
### A request for one node

The console and `pitstop node` start this for you. Your name and your reason go on record.

| Action | What it does |
|---|---|
| `hold` | Pitstop leaves the node and its jobs alone until **Until**: by default for a day, and for 30 days at most. The node goes on taking work. A fault still quarantines it, and its deadline still brings a last call. |
| `postpone` | Its maintenance waits until **Until**, and at most until the last window before its deadline. That is also the default. |
| `release` | Lifts a hold and a postponement. |
| `reboot` | Drains the node at once, reboots it and checks it, in a run of `gke_host_maintenance`. |

#### Starting one by hand

Press **Trigger**. **Dry run** is on until you turn it off. If maintenance is in `approve`, the request is approved first.

#### Reading a run

A red `open_request` means that the request was refused, and nothing changed; its note says why. A green reboot has only been
started: follow `start_reboot` to its run.
"""

from airflow.sdk import DAG, Param, TriggerRule, XComArg

from pitstop import node_requests, status
from pitstop.airflow import parts
from pitstop.airflow.approval import Approval
from pitstop.airflow.contexts import catalogue
from pitstop.airflow.operators import BranchingStep, Step
from pitstop.airflow.record import Record
from pitstop.model import REQUEST_DAG

with DAG(
    REQUEST_DAG,
    description="Hold a node, postpone its maintenance, release it, or reboot it",
    doc_md=__doc__,
    tags=["pitstop", "maintenance"],
    params={
        "cluster": parts.cluster_field(catalogue(__file__)),
        "action": Param(
            type="string",
            enum=list(node_requests.REQUEST_ACTIONS),
            title="Action",
            description="What to do. The DAG's page says what each one does.",
        ),
        "node": parts.node_field(),
        "until": parts.optional_text(
            "Until", "For a hold or a postponement: a duration such as 4h, or a time in the cluster's zone."
        ),
        "reason": parts.reason_field(),
        "dry_run": parts.dry_run_field(),
    },
    **parts.ON_DEMAND,
):
    open_request = BranchingStep(
        task_id="open_request", step=node_requests.open_request, choose=node_requests.choose_request
    )
    request_approval = Approval(task_id="request_approval", question=node_requests.request_question)
    apply_request = Step(
        task_id="apply_request",
        step=node_requests.apply_request,
        trigger_rule=TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS,
    )
    queue_reboot = Step(task_id="queue_reboot", step=node_requests.queue_reboot)
    record_outcome = Record(task_id="record_outcome", findings=status.summarise_batch)

    open_request >> [request_approval, apply_request, queue_reboot]
    request_approval >> apply_request >> record_outcome
    parts.start_runs("start_reboot", queue_reboot) >> record_outcome
    apply_request.add_op_kwargs(decision=XComArg(request_approval, "decision"))
    parts.show_outcome(record_outcome)
