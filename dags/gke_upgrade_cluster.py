"""
### Gated upgrade

Takes a cluster to one version: the control plane, a canary pool, a soak, and then the other pools. Each run makes
one step, inside that pool's maintenance window, and starts the run of the next. A pool that a workload holds goes
last. It lifts no exclusion. `change_gpu_driver` takes the GPU pools to another driver in the same way. A target that
all the pools run already recreates their nodes, which applies a credential rotation that an exclusion has held back.

**What it changes.** GKE picks the order of a pool's nodes and forces eviction after an hour. So a GPU or TPU pool is
cordoned and drained as one batch, with its Jobs suspended whole, before GKE is called. Its new nodes are
cordoned and verified before the Jobs resume. Any other pool is left to GKE's own rolling upgrade, and a flex-start
pool's nodes run on. An upgrade that a PodDisruptionBudget holds up for half an hour is cancelled.

#### Starting one by hand

Press **Trigger**. **Dry run** is on until you turn it off; the log of `open_upgrade` then shows each step, and
each gate with its verdict. A closed gate refuses the run, except the window, which it waits for.

You are always asked for approval (*Required Actions*), with each pool's size and estimated time.

#### Reading a run

`await_gates` may wait for days, holding nothing; its log names the gate. `start_next` links to the next step.

| Red task | What it means | What to do |
|---|---|---|
| `open_upgrade` | A gate is closed. Nothing changed. | Its log says why. |
| `await_gates` | A gate closed for good, or the approval lapsed. | Mend it, and `resume`. |
| `judge_step`, `soak_canary` | The step failed or was cancelled, or the canary is not well. The rollout has stopped, and bad nodes are quarantined. | Its log gives the way back. |

#### The way back, and carrying on

After an upgrade that failed or was cancelled part-way, choose `roll_back` and name the pool. After one that finished, name the pool
and its old version as the target. To carry on instead, or after a run was abandoned, choose `resume`: it skips what
is done, and asks for approval again.

Mark a run failed to end its rollout. A step that GKE has begun is seen through by a run that the patrol starts.
"""

from datetime import timedelta

from airflow.sdk import DAG, Param, TriggerRule

from pitstop import batch, status, upgrades
from pitstop.airflow import parts
from pitstop.airflow.approval import Approval
from pitstop.airflow.contexts import catalogue
from pitstop.airflow.operators import BranchingStep, Step
from pitstop.airflow.record import Record
from pitstop.airflow.waiting import Wait
from pitstop.model import UPGRADE_DAG

JOIN = TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS

with DAG(
    UPGRADE_DAG,
    description="Upgrade a cluster one gated step at a time: control plane, canary pool, then the rest",
    doc_md=__doc__,
    tags=["pitstop", "upgrades"],
    params={
        "cluster": parts.cluster_field(catalogue(__file__)),
        "action": Param(
            upgrades.UPGRADE,
            type="string",
            enum=list(upgrades.UPGRADE_ACTIONS),
            title="Action",
            description="Upgrade; roll back a pool whose upgrade failed; change the GPU driver; or resume a rollout.",
        ),
        "target": parts.optional_text(
            "Target version",
            "Such as 1.35.6-gke.1300000. Empty for the release channel's target; the pools' own version recreates their nodes.",
        ),
        "pools": Param(
            None,
            type=["null", "array"],
            items={"type": "string", "maxLength": 1000},
            maxItems=1000,
            title="Pools",
            description="One name on each line. Empty for all.",
        ),
        "canary": parts.optional_text(
            "Canary", "The pool that goes first, and soaks. Empty for the usual one."
        ),
        "gpu_driver": Param(
            None,
            type=["null", "string"],
            enum=[None, *upgrades.GPU_DRIVERS],
            title="GPU driver",
            description="For change_gpu_driver: the one that GKE is to install.",
        ),
        "maintenance_first": parts.switch(
            "Host maintenance first",
            "Do a pool's pending host maintenance in the same stop, so that its jobs stop once.",
            on=True,
        ),
        "waive_repairs": parts.switch(
            "Waive repairs",
            "Upgrade a pool although some of its nodes are cordoned, quarantined or away for repair.",
        ),
        "reason": parts.reason_field(),
        "dry_run": parts.dry_run_field(),
        "override_window": parts.override_field(),
    },
    **parts.ON_DEMAND,
):
    open_upgrade = BranchingStep(task_id="open_upgrade", step=upgrades.open_upgrade)
    request_approval = Approval(
        task_id="request_approval",
        question=upgrades.rollout_question,
        record=upgrades.record_rollout_decision,
    )
    await_gates = Wait(
        task_id="await_gates",
        step=upgrades.await_gates,
        reread_after=timedelta(minutes=30),
        trigger_rule=JOIN,
    )
    choose_step = BranchingStep(task_id="choose_step", step=upgrades.choose_step)
    start_upgrade = Wait(task_id="start_upgrade", step=upgrades.start_upgrade, trigger_rule=JOIN)
    queue_next = Step(task_id="queue_next", step=upgrades.queue_next)

    open_upgrade >> [request_approval, await_gates]
    request_approval >> await_gates >> choose_step
    (choose_step >> Wait(task_id="claim_turn", step=batch.claim_budget) >> start_upgrade)
    (
        choose_step
        >> Wait(task_id="claim_pool", step=batch.claim_budget)
        >> Step(task_id="check_drainable", step=batch.check_drainable)
        >> Step(task_id="cordon_pool", step=batch.cordon_nodes)
        >> parts.drain("drain_pool")
        >> Step(task_id="trigger_maintenance", step=upgrades.maintain_first)
        >> Wait(task_id="await_maintenance", step=upgrades.await_maintenance)
        >> start_upgrade
        >> Wait(task_id="await_operation", step=upgrades.await_operation)
        >> Wait(task_id="verify_health", step=batch.verify_health)
        >> parts.hand_back_nodes()
        >> Step(task_id="release_nodes", step=batch.release_nodes, trigger_rule=TriggerRule.ALL_DONE)
        >> Step(task_id="judge_step", step=upgrades.judge_step)
        >> Wait(task_id="soak_canary", step=upgrades.soak_canary)
        >> queue_next
    )
    record_outcome = Record(task_id="record_outcome", findings=status.summarise_upgrade)
    parts.start_runs("start_next", queue_next) >> record_outcome
    parts.show_outcome(record_outcome)
