"""The watch on the patrols. It needs neither a cluster nor the triggerer."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException

from pitstop.airflow import on_call, priority, variables
from pitstop.airflow.contexts import catalogue
from pitstop.airflow.runs import this_run
from pitstop.config.files import Catalogue, ClusterFile
from pitstop.model.runs import PATROL_PREFIX, RunRef
from pitstop.model.text import show_duration
from pitstop.patrol.alerts import BROKEN_FILE, broken_file_message
from pitstop.runtime.context import utc_now
from pitstop.state.variables import Heartbeat, Told

__all__ = ["EVERY", "CheckPatrols"]

# Together these keep an alert within ten minutes of a patrol's last look.
EVERY = timedelta(minutes=4)
_STALLED_AFTER = timedelta(minutes=5)


class CheckPatrols(BaseOperator):
    """Alerts on each patrol that has stalled and each cluster file that is broken, and then fails.

    It sends again the alerts that a channel did not take, and fails too while any is left.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(priority_weight=priority.URGENT + priority.CLEAN_UP, **kwargs)
        self.doc_md = self.doc_md or CheckPatrols.__doc__

    def execute(self, context: Context) -> None:
        files, run = catalogue(context["dag"].fileloc), this_run(context).ref
        names = sorted({*files.patrolled, *variables.names(Heartbeat)})
        found = [problem for name in names for problem in _check(files, name, run)]
        if problems := [*files.errors, *found]:
            raise AirflowFailException("\n".join(problems))
        self.log.info("No patrol has stalled, and every cluster file is valid")


def _check(files: Catalogue, name: str, run: RunRef) -> Iterator[str]:
    now, beat = utc_now(), variables.read(Heartbeat, name)
    last_valid = ClusterFile.thaw(beat.file) if beat and beat.file else None
    file = files.patrolled.get(name) or last_valid
    cause = None if name in files.clusters else file and files.why_unusable(file.path)
    if file is None or not (cause or (name in files.clusters and file.settings.connections.google)):
        variables.delete(Heartbeat, name)  # the cluster has been taken out, or is not connected yet
        variables.delete(Told, name)
        return
    people = on_call.AirflowOnCall(file)
    people.resend()
    if people.has_unsent():
        yield f"Alerts of {name} have yet to reach a channel. This task's log names the connection."
    if beat is None:
        variables.write(name, Heartbeat(looked_at=now, file=None if file.salvaged else file.freeze()))
    else:
        on_call.export(name, beat)
    if cause:
        people.remind(BROKEN_FILE, "ClusterFileBroken", broken_file_message(cause), run)
    elif beat and now - beat.looked_at > max(_STALLED_AFTER, 3 * file.settings.polling.patrol_interval):
        message = (
            f"The patrol of {name} has not looked for {show_duration(now - beat.looked_at)}, so no "
            f"faulty node is quarantined and no last call is made. Check that {PATROL_PREFIX}{name} is not "
            "paused, that the triggerer runs, and that workers have free slots."
        )
        people.remind("stalled", "PatrolStalled", message, run)
        yield message
