"""
### Upgrade gate

Keeps GKE's maintenance exclusions in step with what the cluster is doing, so that GKE upgrades nothing by itself
at a bad time. It changes only exclusions whose names begin with `pitstop-`, and those of node pools that it set.

| Exclusion | Lasts |
|---|---|
| `pitstop-standing` | Until the end of support. |
| `pitstop-freeze-<name>` | For the dates of a freeze, from the cluster file or from this form. |
| `pitstop-hold-<scope>` | While a matching or `pitstop/do-not-disturb` workload runs. |
| A node pool's own | The same, for a hold with the scope `NODE_POOL`, on the pools in which the workload runs. |

It adds no exclusion that another one already covers. Freezes and holds also stop `gke_upgrade_cluster`.

**Exclusions do not stop host maintenance.** They do hold back a credential rotation, and other changes that recreate
nodes: run `gke_upgrade_cluster` with the nodes' own version as the target.

#### Starting one by hand

Press **Trigger**. **Dry run** is on until you turn it off; the log of `plan_exclusions` then has the diff.

- `add_freeze` needs a first day, a last day and a reason. A name in use can only extend that freeze.
  Tick **Black out host maintenance** to stop Pitstop's
  host maintenance on those dates too. The log lists each deadline in those dates that cannot be moved.
- `lift_freeze` needs the freeze's name and a reason. It can lift one that the cluster file declares.

#### Reading a run

The log of `report_status` says which of the four kinds of upgrade are blocked, by what and until when, what is
waiting, and when support ends. It lists each security bulletin that still applies, and what holds its fix back.

| Red task | What it means | What to do |
|---|---|---|
| `plan_exclusions` | The request was refused. Nothing changed. | Read the reason, and start a new run. |
| `apply_exclusions` | GKE refused the write. The policy is as it was. | Its log has GKE's words. |
| `record_gate` alone | **Something that the file asks for is not in force**, as GKE would not allow it. | Its log names the limit. |

If Airflow stops, the exclusions stay: a hold lasts for `upgrades.lookahead` after its last renewal.
"""

from airflow.sdk import DAG, DeltaTriggerTimetable, Param, TriggerRule, XComArg

from pitstop import status, upgrades
from pitstop.airflow import parts
from pitstop.airflow.approval import Approval
from pitstop.airflow.contexts import catalogue
from pitstop.airflow.operators import BranchingStep, Step
from pitstop.airflow.record import Record
from pitstop.airflow.waiting import Wait
from pitstop.model import Scope

# A broken file is left out here, and reported by cluster_file_errors.py.
for name, file in catalogue(__file__).clusters.items():
    with DAG(
        f"gke_upgrade_gate__{name}",
        description=f"Keep the maintenance exclusions of {name} in step with its work",
        doc_md=parts.runbook(__doc__, file),
        tags=["pitstop", "upgrades", f"cluster:{name}"],
        schedule=DeltaTriggerTimetable(file.settings.upgrades.gate_interval),
        params={
            "action": Param(
                upgrades.RECONCILE,
                type="string",
                enum=list(upgrades.GATE_ACTIONS),
                title="Action",
                description="Only bring the exclusions up to date, or add or lift a freeze as well.",
            ),
            "name": parts.optional_text(
                "Freeze", "Its name. A new one is named after its first day by default."
            ),
            "scope": Param(
                Scope.NO_UPGRADES.value,
                type="string",
                enum=[scope.value for scope in Scope],
                title="Scope",
                description="What a new freeze blocks.",
            ),
            "first_day": parts.optional_text("First day", "In the cluster's time zone.", format="date"),
            "last_day": parts.optional_text("Last day", "The freeze includes it.", format="date"),
            "black_out_maintenance": parts.switch(
                "Black out host maintenance", "Start none on those dates, and pull deadlines ahead of them."
            ),
            "reason": parts.optional_text("Reason", "Why, for the audit record."),
            "dry_run": parts.dry_run_field(),
        },
        is_paused_upon_creation=not file.settings.connections.google,
        max_active_runs=8,  # a run that waits for approval must not hold up a person's freeze
        **parts.DAG_DEFAULTS,
    ):
        plan_exclusions = BranchingStep(task_id="plan_exclusions", step=upgrades.plan_exclusions)
        changes = XComArg(plan_exclusions, "changes")
        request_approval = Approval(
            task_id="request_approval",
            question=upgrades.gate_question,
            record=upgrades.record_gate_decision,
            op_kwargs={"changes": changes, "deadlines": XComArg(plan_exclusions, "deadlines")},
        )
        apply_exclusions = Wait(
            task_id="apply_exclusions",
            step=upgrades.apply_exclusions,
            op_kwargs={
                "changes": XComArg(request_approval, "changes"),
                "decision": XComArg(request_approval, "decision"),
            },
            trigger_rule=TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS,
        )
        report_status = Step(
            task_id="report_status", step=upgrades.report_status, trigger_rule=TriggerRule.ALL_DONE
        )
        record_gate = Record(
            task_id="record_gate",
            findings=status.summarise_gate,
        )

        plan_exclusions >> [request_approval, apply_exclusions, report_status]
        request_approval >> apply_exclusions >> report_status
        parts.start_runs("start_proposal", report_status) >> record_gate
        parts.show_outcome(record_gate)
        # After the wiring, so that this adds no edge along which the branch would skip the record.
        record_gate.add_op_kwargs(status=XComArg(report_status, "status"), changes=changes)
