"""Pitstop's operators in a team's own DAG: wait until enough nodes are safe from maintenance, then train.

Put this in your DAGs folder, and set CLUSTER. A step is a function of a `ClusterContext`. The triggerer
imports the function that it polls, so that function belongs in an installed package. This example keeps it in
the DAG file, and so passes `deferrable=False`.
"""

from datetime import timedelta

from airflow.sdk import DAG

from pitstop.airflow.operators import Step
from pitstop.airflow.waiting import Wait
from pitstop.model import GaveUp
from pitstop.runtime import ClusterContext, Progress, inventory

CLUSTER = "sandbox"
NODES = 2
RUNS_FOR = timedelta(days=7)


def safe_nodes(ctx: ClusterContext) -> list[str]:
    nodes = inventory.read_nodes(ctx.clients, ctx.policy).nodes.values()
    end = ctx.now() + RUNS_FOR
    return [
        each.name
        for each in nodes
        if each.has_gpus and not each.out and (each.event is None or each.event.start > end)
    ]


def enough_are_safe(ctx: ClusterContext) -> Progress:
    found, until = len(safe_nodes(ctx)), ctx.run.due_at + timedelta(days=1)
    if found < NODES and ctx.now() >= until:
        raise GaveUp(f"Only {found} nodes are free of maintenance for long enough")
    return Progress(f"{found} of {NODES} nodes are safe", until if found < NODES else None)


def choose_nodes(ctx: ClusterContext) -> dict[str, object]:
    return {"note": "Chose the nodes", "nodes": safe_nodes(ctx)[:NODES]}  # each key becomes an XCom


with DAG("wait_for_safe_nodes", params={"cluster": CLUSTER}) as dag:
    Wait(task_id="await_nodes", step=enough_are_safe, deferrable=False) >> Step(
        task_id="choose_nodes", step=choose_nodes
    )
