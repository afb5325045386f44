"""Pitstop's operators in a team's own DAG: wait until enough nodes are safe from maintenance, then train.

Put this in your DAGs folder, and set CLUSTER. A step is a function of a `Site`. The triggerer imports the
function that it polls, so that belongs in an installed package; `deferrable=False` does without.
"""

from datetime import timedelta

from airflow.sdk import DAG

from pitstop.airflow.operators import Step
from pitstop.airflow.waiting import Wait
from pitstop.checks import survey
from pitstop.checks.site import Progress, Site
from pitstop.core.errors import GaveUp

CLUSTER = "sandbox"
NODES = 2
RUNS_FOR = timedelta(days=7)


def safe_nodes(site: Site) -> list[str]:
    nodes = survey.survey_nodes(site.links, site.policy).nodes.values()
    end = site.now() + RUNS_FOR
    return [
        each.name
        for each in nodes
        if each.has_gpus and not each.out and (each.event is None or each.event.start > end)
    ]


def enough_are_safe(site: Site) -> Progress:
    found, until = len(safe_nodes(site)), site.run.due_at + timedelta(days=1)
    if found < NODES and site.now() >= until:
        raise GaveUp(f"Only {found} nodes are free of maintenance for long enough")
    return Progress(f"{found} of {NODES} nodes are safe", until if found < NODES else None)


def choose_nodes(site: Site) -> dict[str, object]:
    return {"note": "Chose the nodes", "nodes": safe_nodes(site)[:NODES]}  # each key becomes an XCom


with DAG("wait_for_safe_nodes", params={"cluster": CLUSTER}) as dag:
    Wait(task_id="await_nodes", step=enough_are_safe, deferrable=False) >> Step(
        task_id="choose_nodes", step=choose_nodes
    )
