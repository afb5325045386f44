"""
### Watchdog

Watches the patrols of all clusters, every four minutes. It changes nothing in any cluster.

| It finds | It does |
|---|---|
| A patrol that has not scanned its cluster for five minutes | Raises `PatrolStalled`. |
| A cluster file that is broken | Raises `ClusterFileBroken`, through the channels of its last valid version if need be. |
| An alert that no channel took | Sends it again. |

#### Starting one by hand

There is no need.

#### Reading a run

Red means that a patrol has stalled or that a file is broken; the log of `check_patrols` says which. It turns
green by itself once that is mended.

**Keep it unpaused.** If Airflow itself stops, so does this: alert on the age of the metric `pitstop.last_scan`.
"""

from airflow.sdk import DAG, DeltaTriggerTimetable

from pitstop.airflow import parts, watchdog

with DAG(
    "gke_watchdog",
    description="Alert on a patrol that has stalled, or a cluster file that is broken",
    doc_md=__doc__,
    tags=["pitstop", "patrol"],
    schedule=DeltaTriggerTimetable(watchdog.EVERY),
    is_paused_upon_creation=False,
    max_active_runs=1,
    **parts.DAG_DEFAULTS,
):
    watchdog.CheckPatrols(task_id="check_patrols", retries=1)
