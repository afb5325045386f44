"""Pitstop's operators in a team's own DAG."""

import re
import runpy
from datetime import timedelta
from types import SimpleNamespace

import pytest
from airflow.providers_manager import ProvidersManager
from airflow.sdk import DAG, TriggerRule, XComArg
from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import (
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSensorTimeout,
    AirflowSkipException,
    TaskDeferred,
)

from pitstop.airflow.operators import Step
from pitstop.airflow.waiting import Wait
from pitstop.model import GaveUp, StandDown
from pitstop.model.reasons import Code
from pitstop.runtime import Progress
from pitstop.runtime.context import utc_now
from pitstop.state.ledger import StopSwitch
from tests.conftest import ROOT
from tests.rig.scenarios import FAR, PAIR
from tests.rig.scheduler import Scheduler

HOUR = timedelta(hours=1)


def team(dag_id="team", **params):
    dag = DAG(dag_id, params=params)
    dag.fileloc = str(ROOT / "dags/team.py")
    return dag


def run_of(dag):
    return Scheduler({dag.dag_id: dag}).start(dag.dag_id).finish()


def never(ctx):
    return Progress("Not yet", ctx.now() + 1000 * HOUR)


def gives_up(ctx):
    raise GaveUp("No")


def stands_down(ctx):
    raise StandDown(Code.NOTHING_TO_DO.because("Nothing"))


def pauses(ctx):
    pause = StopSwitch(by="a check", reason="it writes", at=ctx.now())
    ctx.ledger.update(lambda ledger: ledger.replace(stop_switch=pause))
    return Progress("Written")


def test_an_xcom_arg_sets_its_dependency_and_its_text_is_never_rendered():
    with team(cluster="sandbox") as dag:
        first = Step(task_id="first", step=lambda ctx: {"note": "", "text": "{{ 7*7 }}"})
        arguments = {
            "text": XComArg(first, "text"),
            "missing": XComArg(first, "missing"),
            "plain": "{{ ds }}",
        }
        second = Step(task_id="second", step=lambda ctx, **got: {"note": "", "got": got}, op_kwargs=arguments)
        third = second >> Step(
            task_id="third",
            step=lambda ctx, **got: {"note": "", "got": got},
        )
        third.add_op_kwargs(new=[XComArg(first, "text")])
    assert (second.upstream_task_ids, third.upstream_task_ids) == ({"first"}, {"second"})
    run = run_of(dag)
    assert run.xcoms["second", "got"] == {"text": "{{ 7*7 }}", "missing": None, "plain": "{{ ds }}"}
    assert run.xcoms["third", "got"] == {"new": ["{{ 7*7 }}"]}


def test_a_tasks_code_stands_beside_its_note():
    with team(cluster="sandbox") as dag:
        Step(task_id="first", step=stands_down) >> Step(
            task_id="second", step=lambda ctx: "Done", trigger_rule=TriggerRule.ALL_DONE
        )
    run = run_of(dag)
    assert (run.code("first"), run.note("first"), run.code("second")) == ("nothing_to_do", "Nothing", None)


@pytest.mark.parametrize(
    ("dag_id", "params", "cluster"),
    [
        ("team__train", {"cluster": "sandbox"}, "sandbox"),
        ("team__sandbox", {}, None),
        ("gke_patrol__sandbox", {"cluster": "train"}, "sandbox"),
    ],
)
def test_only_pitstops_own_dag_ids_name_a_cluster(dag_id, params, cluster):
    with team(dag_id, **params) as dag:
        Step(task_id="name", step=lambda ctx: {"note": "", "cluster": ctx.settings.name})
    run = run_of(dag)
    assert (run.xcoms.get(("name", "cluster")), run.code("name")) == (
        cluster,
        None if cluster else Code.INVALID_REQUEST,
    )


def execute(first_try=None, resumed=None, **arguments):
    """What the task raises. `first_try` is when a rescheduled one began."""
    with team(cluster="sandbox") as dag:
        wait = Wait(task_id="wait", **{"step": never} | arguments)
    ti = SimpleNamespace(
        task_id="wait",
        xcom_pull=lambda **_: None,
        xcom_push=lambda *_: None,
        get_first_reschedule_date=lambda _: first_try,
    )
    run = Scheduler({"team": dag}).start("team")
    with pytest.raises(BaseException) as caught:  # noqa: PT011 - each test looks at its type
        wait.execute(
            {"task": wait, "ti": ti, "dag": dag, "dag_run": run, "params": {"cluster": "sandbox"}},
            **resumed or {},
        )
    return caught.value


def test_a_timeout_counts_from_the_first_try_through_every_deferral():
    first = execute(timeout=HOUR)
    again = execute(timeout=HOUR, resumed=first.kwargs)
    assert (type(again), again.kwargs, again.trigger.latest) == (
        TaskDeferred,
        first.kwargs,
        first.trigger.latest,
    )
    late = {"began": (utc_now() - HOUR).isoformat()}
    assert type(execute(timeout=HOUR, resumed=late)) is AirflowSensorTimeout
    assert type(execute(timeout=HOUR, resumed=late, soft_fail=True)) is AirflowSkipException


@pytest.mark.parametrize(
    ("hours", "arguments", "outcome"),
    [
        (2, {"timeout": 3600}, AirflowSensorTimeout),
        (2, {"timeout": 3600, "soft_fail": True}, AirflowSkipException),
        (0.5, {"timeout": 3600}, AirflowRescheduleException),
        (24 * 30, {}, AirflowRescheduleException),  # a repair outlasts the week that other sensors get
        (0, {"step": gives_up}, AirflowFailException),
        (0, {"step": gives_up, "soft_fail": True}, AirflowSkipException),
    ],
)
def test_a_rescheduled_wait_honours_timeout_and_soft_fail(hours, arguments, outcome):
    assert type(execute(utc_now() - hours * HOUR, deferrable=False, **arguments)) is outcome


def test_a_check_cannot_write_from_the_triggerer(rig):
    rig.load({"name": "gpu"})
    trigger = execute(wake_on=pauses).trigger
    assert trigger.ask(utc_now() + HOUR).done
    assert (rig.writes(), rig.ledger().stop_switch) == ([], None)


def test_airflow_knows_pitstop_as_a_provider_with_its_options():
    declared = dict(ProvidersManager().provider_configs)["pitstop"]["pitstop"]["options"]
    sources = "".join(path.read_text() for path in (ROOT / "plugins/pitstop").rglob("*.py"))
    assert set(declared) == set(re.findall(r'conf\.get\w*\("pitstop", "(\w+)"', sources))
    assert conf.getboolean("pitstop", "deferrable") is True


def test_a_team_can_use_the_operators_in_its_own_dag(rig):
    rig.load(PAIR | FAR, {"name": "due"})
    example = runpy.run_path(str(ROOT / "include/examples/wait_for_safe_nodes.py"))
    rig.scheduler.dags = {"own": example["dag"]}
    run = rig.scheduler.start("own").finish()
    assert (run.state, run.xcoms["choose_nodes", "nodes"]) == ("success", ["gpu-0", "gpu-1"])
