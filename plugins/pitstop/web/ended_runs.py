"""What the scheduler's listener writes into Airflow's database about a run that has ended."""

from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from sqlalchemy import select, update
from sqlalchemy.orm import object_session

from pitstop.model.runs import OUTCOME
from pitstop.runtime.approvals import plain
from pitstop.runtime.context import utc_now
from pitstop.state.audit import AuditRecord
from pitstop.status import endings
from pitstop.web.database import xcom_value

_OURS = "**Pitstop:** "  # begins our paragraph of a run's note. The rest is somebody else's.


def annotate(dag_run: DagRun) -> None:
    if (session := object_session(dag_run)) is None:
        return
    stored = session.scalar(
        select(XComModel.value).where(XComModel.dag_run_id == dag_run.id, XComModel.key == "audit_record")
    )
    if stored is None or (record := AuditRecord.model_validate(xcom_value(stored))).quiet:
        return
    verdict = endings.of_run(record)
    _show(dag_run, verdict.heading, str(verdict))
    for run in record.superseded:  # the scheduler then treats the request as one that has run out of time
        session.execute(
            update(TaskInstance)
            .filter_by(dag_id=run.dag_id, run_id=run.run_id, state="awaiting_input")
            .values(trigger_timeout=utc_now())
            .execution_options(synchronize_session=False)
        )
    rollout = record.rollout
    # A rollout that has ended within its first run needs no more than that run's own outcome.
    if rollout and rollout.origin.by_person and not (rollout.origin.run == record.run.ref and rollout.ended):
        first = rollout.origin.run
        if approved := session.scalar(select(DagRun).filter_by(dag_id=first.dag_id, run_id=first.run_id)):
            heading = endings.of_rollout(rollout)
            _show(approved, heading, f"{heading}. Its latest run is {dag_run.run_id}. {verdict}")


def _show(dag_run: DagRun, heading: str, sentence: str) -> None:
    """The list of runs has a column for the conf, and none for the note."""
    others = [each for each in (dag_run.note or "").split("\n\n") if each and not each.startswith(_OURS)]
    note = "\n\n".join([*others, _OURS + plain(sentence)])
    if len(note) <= 1000 or not others:  # which is all that some databases hold
        dag_run.note = note[:1000].rstrip("\\")
    dag_run.conf = {OUTCOME: heading} | {
        key: each for key, each in (dag_run.conf or {}).items() if key != OUTCOME
    }
