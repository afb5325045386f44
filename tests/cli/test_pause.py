"""`pitstop pause`, the stop switch."""

import json

from pitstop.model.gke import PERFORM_MAINTENANCE
from pitstop.model.reasons import Code
from pitstop.state.ledger import Ledger, StopSwitch
from tests.patrol.test_patrol import LEDGER
from tests.patrol.test_watch import context
from tests.rig.cluster_files import window
from tests.rig.commands import pitstop
from tests.rig.faults import GPU, reasons
from tests.rig.rig import sets_label
from tests.rig.scenarios import CLEAR, HOUR, NEVER, PAIR, TRAIN
from tests.rig.upgrades import MINOR, OLD, scopes


def audit(*filters):
    return json.loads(pitstop("audit", "--format", "json", *filters).stdout)


def test_while_paused_nothing_new_is_disrupted_and_work_under_way_ends_safely(rig):
    soon = {"name": "soon", "maintenance": {"starts_in": 100, "can_reschedule": False}}
    rig.load(
        PAIR,
        {"name": "begun"},
        {"name": "queued"},
        soon,
        GPU | {"name": "bad"},
        workloads=[TRAIN],
        offered=[MINOR],
    )
    drained, begun = (
        rig.batch("gpu-0", "gpu-1").through("drain_nodes"),
        rig.batch("begun").through("trigger_maintenance"),
    )
    queued = rig.batch("queued").through("open_batch")
    assert pitstop("pause", "--config", rig.file, "--reason", "an outage", "--by", "ada").exit_code == 0
    rig.box.inject_fault("bad", xid=79)

    assert [run.finish().state for run in (drained, begun, queued)] == ["success"] * 3
    assert Code.PAUSED in drained.codes
    assert "an outage" in drained.record["summary"]
    assert (rig.night().finish().children, rig.patrol().children, rig.box.maintained()) == ([], [], {"begun"})
    assert sorted(reasons(rig)) == ["FaultLeftAlone", "LastCallBlocked"]
    assert "paused" in rig.upgrade().finish().note("open_upgrade")
    rig.gate().finish()
    assert list(scopes(rig)) == ["pitstop-standing"]  # exclusions protect, so they go on
    assert "an outage" in pitstop("status", "--config", rig.file).stdout
    rig.assert_clean()

    assert "resumed" in pitstop("resume", "--config", rig.file, "--by", "grace").stdout
    assert rig.patrol().children
    assert [row["action"] for row in audit("--user", "grace")] == ["pitstop resume"]


def test_a_pause_can_expire_and_a_wrong_one_changes_nothing(rig):
    rig.load(PAIR)
    for wrong in (
        ["--reason", " "],
        ["--reason", "x", "--until", "soon"],
        ["--reason", "x", "--until", "2020-01-01"],
    ):
        assert pitstop("pause", "--config", rig.file, *wrong).exit_code == 2
    assert rig.writes() == []
    pitstop("pause", "--config", rig.file, "--reason", "x", "--until", "1h")
    assert rig.planned() == []
    rig.advance(HOUR)
    assert rig.planned()


def pause(rig, *more):
    assert pitstop("pause", "--config", rig.file, "--reason", "x", *more).exit_code == 0


def test_a_pause_ends_a_drain_that_waits(rig):
    rig.load(PAIR, workloads=[TRAIN | {"grace": NEVER, "stops_in": NEVER}])
    run = rig.batch("gpu-0", "gpu-1").until_waiting("drain_nodes")
    pause(rig)
    assert Code.PAUSED in run.finish().codes
    assert (rig.cordoned(), rig.suspended("train")) == (set(), True)  # since its old ranks still run
    rig.box.kube.delete("/api/v1/namespaces/ml/pods", gracePeriodSeconds=0)
    rig.assert_clean()


def test_a_pause_stops_the_labels_that_a_killed_task_had_yet_to_set(rig):
    rig.load(PAIR | {"version": OLD}, version=MINOR, offered=[MINOR])
    run = rig.upgrade().until_waiting("request_approval").answer("Approve").through("drain_pool")
    rig.kill(sets_label(PERFORM_MAINTENANCE), when="after")
    run.move()
    pause(rig)
    run.through("record_outcome")
    assert rig.box.referee.triggers == {"gpu-0": 1}
    rig.assert_clean()


def test_a_pause_that_ends_before_the_window_does_not_cost_the_night(rig):
    rig.load(PAIR, settings={"maintenance": {"windows": window(opens_in=2)}})
    pause(rig, "--until", "1h")
    run = rig.night().until_waiting("await_window")
    rig.advance(2 * HOUR)
    assert run.through("start_batches").children


def test_of_two_pauses_the_later_end_holds(rig):
    rig.load(PAIR)
    pause(rig, "--by", "ada", "--until", "2h")
    pause(rig, "--by", "grace", "--until", "10m")
    rig.advance(HOUR)
    assert rig.planned() == []

    pause(rig, "--by", "linus")
    pause(rig, "--by", "grace", "--until", "3h")
    rig.advance(4 * HOUR)
    assert (rig.planned(), rig.ledger().stop_switch.by) == ([], "linus")
    assert sorted(row["started_by"] for row in audit() if row["action"] == "pitstop pause") == [
        "ada",
        "grace",
        "grace",
        "linus",
    ]


def test_a_pause_outlasts_the_ledger(rig):
    rig.load(PAIR, workloads=[TRAIN])
    pause(rig, "--by", "ada")
    rig.box.kube.delete(LEDGER)
    assert "ada" in pitstop("status", "--config", rig.file).stdout
    assert "ada" in json.loads(pitstop("plan", "--config", rig.file, "--json").stdout)["warnings"][0]
    assert (rig.planned(), rig.patrol().children) == ([], [])
    assert Code.PAUSED in rig.batch("gpu-0", "gpu-1").finish().codes

    # The write that claims goes by the ledger that it replaces, so the first new one must have the pause.
    context(rig).ledger.update(lambda ledger: ledger.replace(planned_window=rig.now()))
    assert (rig.ledger().stop_switch.by, rig.suspended("train")) == ("ada", False)

    rig.box.kube.delete(LEDGER)
    assert pitstop("resume", "--config", rig.file).exit_code == 0
    rig.box.kube.delete(LEDGER)
    assert rig.planned()


def test_a_pause_that_only_the_ledger_holds_outlasts_it_once_the_patrol_has_run(rig):
    rig.load(PAIR)
    ledger = Ledger(stop_switch=StopSwitch(by="ada", reason="x", at=rig.now()))
    body = {"metadata": {"name": "ledger"}, "data": {"state.json": ledger.model_dump_json()}}
    rig.box.kube.create(LEDGER.removesuffix("/ledger"), body)
    rig.patrol()
    rig.box.kube.delete(LEDGER)
    assert rig.planned() == []


def test_a_pause_whose_copy_is_refused_holds_and_says_so(rig):
    rig.load(PAIR)
    rig.box.intercept(lambda request: "stop-switch" in str(request.body), status=403, times=None)
    assert pitstop("pause", "--config", rig.file, "--reason", "x").exit_code == 1
    assert (rig.planned(), rig.patrol().state) == ([], "success")


def test_a_pause_from_another_machine_reaches_the_audit_trail_once(rig, monkeypatch, tmp_path):
    rig.load(PAIR | CLEAR)
    with monkeypatch.context() as laptop:
        laptop.delenv("AIRFLOW__PITSTOP__AUDIT_PATH")
        pause(rig, "--by", "linus")
    pitstop("resume", "--config", rig.file, "--by", "grace")
    rig.patrol(), rig.patrol()
    assert [row["action"] for row in audit("--user", "linus")] == ["pitstop pause"]
    assert len(list((tmp_path / "audit").rglob("*__pitstop__*"))) == 2
    assert context(rig).ledger.copy_of_switch.read().records == ()
