"""The DAG files, names and deferred runs of release 0.1.0, on this package."""

import asyncio
import runpy
from datetime import datetime
from importlib import import_module
from pkgutil import resolve_name

import pytest

from pitstop.airflow.contexts import context_outside_runs
from pitstop.airflow.waiting import Wait
from pitstop.config import files
from pitstop.deprecations import RENAMED, RenamedWarning
from pitstop.model.annotations import Quarantine
from pitstop.model.clusters import Scope
from pitstop.model.reasons import Code
from pitstop.rules.upgrades.rollouts import SUSPECT
from pitstop.state.upgrades import GateChange
from tests.compatibility.conftest import RELEASE
from tests.rig.flows import assert_safe, prepared, run_to_rest, story
from tests.rig.sampling import sample
from tests.rig.scenarios import FAR, NEVER, PAIR, TRAIN

# Every check that a trigger of that release could name.
CHECKS = {
    "batch": "may_claim drain_can_move restart_can_move verdict_can_move",
    "faults": "booking_settled",
    "gate": "cluster_is_free",
    "night": "window_open batches_ended",
    "patrol": "has_work",
    "report": "status_reached repair_has_news start_can_move vm_is_back",
    "resumed": "jobs_have_news",
    "upgrade": "gates_can_move gke_is_free maintenance_is_over operation_has_news soak_can_move",
}


def shape(dag):
    order = {(task.task_id, each) for task in dag.tasks for each in task.get_flat_relative_ids(upstream=True)}
    return {*dag.params, *dag.task_ids, *order}


def test_todays_dags_keep_its_params_and_its_tasks_in_their_order(released_dags, dags):
    assert len(released_dags) == 8
    lost = {name: shape(dag) - shape(dags[name]) for name, dag in released_dags.items()}
    assert lost == {name: set() for name in released_dags}


RELEASED_FLOWS = ["maintenance", "swap", "sub_block", "reboot", "report", "recovery", "gate", "upgrade"]


@pytest.mark.parametrize("name", sample(RELEASED_FLOWS, "maintenance", "gate"))
def test_its_dags_take_each_flow_to_its_end(old_rig, name):
    flow = prepared(old_rig, name)
    flow.start(old_rig)
    run_to_rest(old_rig)
    assert flow.is_done(old_rig), story(old_rig)
    assert_safe(old_rig)


def test_each_old_name_leads_to_the_new_one_and_its_warning_says_so():
    for old, new in ((old, new) for old, new in RENAMED.items() if ":" in old):
        with pytest.warns(RenamedWarning) as caught:
            assert resolve_name(f"pitstop.{old}") is resolve_name(f"pitstop.{new}")
        assert f"pitstop.{new.replace(':', '.')}" in str(caught[0].message)


def test_a_name_that_never_was_is_still_an_error():
    with pytest.raises(ImportError):
        import_module("pitstop.checks.nothing")
    assert not hasattr(import_module("pitstop.checks.site"), "nothing")


def test_a_teams_own_steps_keep_working(rig):
    rig.load(PAIR | FAR, {"name": "due"})
    rig.scheduler.dags = {
        "own": runpy.run_path(str(RELEASE / "include/examples/wait_for_safe_nodes.py"))["dag"]
    }
    run = rig.scheduler.start("own").finish()
    assert (run.state, run.xcoms["choose_nodes", "nodes"]) == ("success", ["gpu-0", "gpu-1"])

    site = context_outside_runs(files.load(rig.file), "a test")
    node = import_module("pitstop.checks.survey").members(site.links, site.policy, ["due"])["due"]
    assert node.vm.status == "RUNNING"
    for old, new in ((old, new) for old, new in RENAMED.items() if ":" not in old):
        owner = {"ClusterContext": site, "Node": node}[old.partition(".")[0]]
        with pytest.warns(RenamedWarning, match=new):
            assert getattr(owner, old.partition(".")[2]) == getattr(owner, new)


def test_each_check_that_its_triggers_stored_is_still_polled_by_a_task(dags):
    stored = {
        resolve_name(f"pitstop.checks.{at}:{name}") for at, names in CHECKS.items() for name in names.split()
    }
    assert stored <= {task.wake_on for dag in dags.values() for task in dag.tasks if isinstance(task, Wait)}


def test_a_run_that_it_deferred_finishes(old_rig):
    rig = old_rig.load(
        PAIR, workloads=[TRAIN], timing={"ongoing_lingers": NEVER}, settings={"polling": {"interval": "0.1s"}}
    )
    run = rig.batch("gpu-0", "gpu-1").until_waiting("await_restart")
    now = run.waits["await_restart"][0].serialize()[1]
    frozen = {key: now["site"]["file"][key] for key in ("path", "sha256", "data")}
    run.xcoms["open_batch", "cluster_file"] = frozen
    trigger = resolve_name("pitstop.airflow.waiting.CheckTrigger")(
        check="pitstop.checks.batch:restart_can_move",
        site={"file": frozen, "current": frozen, "run": now["site"]["run"]},
        **{key: now[key] for key in ("inputs", "interval", "until", "latest")},
    )
    run.waits["await_restart"] = trigger, datetime.fromisoformat(trigger.until)
    assert run.poll().states["await_restart"] == "deferred"

    rig.end_maintenance("gpu-0", "gpu-1")
    event = asyncio.run(asyncio.wait_for(anext(trigger.run()), 60))
    assert (event.payload["status"], run.finish().state) == ("ready", "success")
    assert not rig.suspended("train")
    rig.assert_clean()


def test_a_change_to_the_gate_that_it_asked_about_is_known_by_its_code():
    then = "add pitstop-standing (NO_MINOR_UPGRADES from Mon 2026-11-02 10:00 UTC until the end of support)"
    now = GateChange.of("add", "pitstop-standing", Scope.NO_MINOR_UPGRADES, "at another time")
    assert [each.code for each in GateChange.read_all([then, now.model_dump()])] == [now.code] * 2


def test_a_suspect_host_that_it_quarantined_is_still_known_as_one():
    stored = {
        "claim": "a",
        "at": "2026-11-02T10:00:00Z",
        "reason": "its host was quarantined before the upgrade",
    }
    assert Quarantine(**stored).cause == SUSPECT.code == Code.SUSPECT_HOST
    assert Quarantine(**stored | {"reason": "Xid 48"}).cause is None
