"""What the scheduler's listener shows in Airflow's own pages about a run that has ended."""

from typing import Any

from sqlalchemy.orm import object_session

from pitstop.runtime.approvals import plain
from pitstop.status import outcomes
from pitstop.web import database


def annotate(dag_run: Any) -> None:
    session = object_session(dag_run)  # the scheduler's, which commits it
    if session is None:
        return
    record = database.audit_record(session, dag_run)
    if record is None or record.quiet:
        return
    verdict = outcomes.of_run(record)
    run = record.run.ref
    rollout = record.rollout
    database.show_outcome(session, run, verdict.heading, plain(str(verdict)))
    # A rollout that has ended within its first run needs no more than that run's own outcome.
    if rollout and rollout.origin.by_person and not (rollout.origin.run == run and rollout.ended):
        heading = outcomes.of_rollout(rollout)
        sentence = f"{heading}. Its latest run is {run.run_id}. {verdict}"
        database.show_outcome(session, rollout.origin.run, heading, plain(sentence))
