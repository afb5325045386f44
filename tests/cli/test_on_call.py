"""The stop switch, the audit trail, status, doctor and init."""

import csv
import io
import json
import runpy

import pytest
import yaml

from pitstop.model.gke import PERFORM_MAINTENANCE
from pitstop.rules import permissions
from pitstop_sandbox import wait_for
from tests.conftest import ROOT
from tests.rig.cluster_files import window
from tests.rig.commands import pitstop
from tests.rig.faults import GPU, incident, reasons
from tests.rig.rig import sets_label
from tests.rig.scenarios import CLEAR, FAR, HOUR, NEVER, PAIR, TRAIN
from tests.rig.upgrades import MINOR, OLD, scopes

NASTY = '=1+1 "a",\n<b>{{ 7*7 }}'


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
    assert "ada has paused Pitstop: an outage" in drained.record["summary"]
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


def test_the_trail_says_what_happened_to_a_node_host_or_job_and_who_allowed_it(rig):
    rig.load(PAIR, {"name": "other"}, workloads=[TRAIN], settings={"mode": "approve"})
    rig.batch("gpu-0", "gpu-1", reason=NASTY).until_waiting("request_approval").answer("Approve").finish()
    rig.batch("other").until_waiting("request_approval").answer("Reject", "linus").finish()

    (row,) = audit("--node", "gpu-0")
    assert (row["result"], row["started_by"], row["approval"], row["workloads"]) == (
        "done: maintained",
        "ada",
        "approved by grace",
        "Job/ml/train",
    )
    assert (
        row["reason"].startswith(NASTY),
        row["boot_id"] != row["boot_id_after"],
        len(row["cluster_file_sha256"]),
    ) == (True, True, 64)
    assert audit("--host", rig.box.cloud.vm("gpu-0").topology["host"]) == [row]
    assert [len(audit("--job", job)) for job in ("train", "ml/train", "Job/ml/train", "rain")] == [2, 2, 2, 0]
    assert [each["approval"] for each in audit("--user", "linus")] == ["rejected by linus"]
    assert audit("--cluster", "elsewhere") == audit("--until", "2020-01-01") == []
    (cells,) = csv.DictReader(io.StringIO(pitstop("audit", "--node", "gpu-0", "--format", "csv").stdout))
    assert cells["reason"].startswith(f"'{NASTY}")
    assert {reason for reason, _ in rig.alerts("Normal")} == {
        "Cordoned",
        "JobPaused",
        "Triggered",
        "JobResumed",
        "Released",
    }


def test_failed_abandoned_dry_and_repeated_runs_and_googles_own_maintenance_are_recorded(rig, tmp_path):
    rig.load(
        {"name": "gpu", "count": 4},
        timing={"ongoing_lingers": NEVER},
        settings={"modes": {"last_calls": "dry_run"}},
    )
    rig.batch("gpu-0", dry_run=True).finish().clear("record_outcome").finish()
    rig.report("gpu-1", reason="XID", dry_run=True).finish()
    rig.recover("return_to_service", "gpu-1").finish()
    rig.batch("gpu-2").through("cordon_nodes").delete()
    rig.box.schedule_maintenance("gpu-3", 0)
    wait_for(rig.box.maintained, 30, "Google's own maintenance")
    rig.patrol(), rig.patrol()
    next((tmp_path / "audit/sandbox").iterdir()).joinpath("damaged.json").write_text("{")

    assert [row["action"] for row in audit("--node", "gpu-0")] == ["gke_host_maintenance (dry run)"] * 2
    assert sorted(row["result"] for row in audit("--node", "gpu-1")) == ["failed", "succeeded"]
    assert [row["result"] for row in audit("--node", "gpu-2")] == ["abandoned: left"]
    assert [row["started_by"] for row in audit("--node", "gpu-3")] == ["Compute Engine"]
    assert "damaged.json" in pitstop("audit").stderr


def test_only_an_approver_who_did_not_ask_for_it_can_approve(rig):
    rig.load(
        PAIR,
        settings={"mode": "approve", "approvals": {"approvers": ["ada", "grace"], "self_approval": False}},
    )
    run = rig.batch("gpu-0")
    for user in ("mallory", "ada"):
        run.until_waiting("request_approval").answer("Approve", user)
        assert (user in run.note("request_approval"), rig.cordoned()) == (True, set())
    run.until_waiting("request_approval").answer("Approve", "grace").finish()
    assert (rig.box.maintained(), run.record["approvals"][0]["by"]) == ({"gpu-0"}, "grace")


def test_status_shows_the_fleet_and_writes_nothing(rig):
    rig.load(PAIR, {"name": "bad"} | CLEAR, workloads=[TRAIN])
    incident(rig, "bad", xid=9999).finish()
    rig.box.requests.clear()
    text = pitstop("status", "--config", rig.file).stdout
    assert all(
        part in text
        for part in ("3 GPU nodes; 1 out", "2 due soon, 1 quarantined", "Quarantined: bad: Xid 9999")
    )
    assert rig.writes() == []


def doctor(rig):
    rig.forget_clients()
    result = pitstop("doctor", "--config", rig.file, "--json")
    found = json.loads(result.stdout)
    assert all(each["fix"] for each in found if each["level"] == "failed")
    assert (result.exit_code, rig.writes()) == (any(each["level"] == "failed" for each in found), [])
    return {
        level: sorted(each["check"] for each in found if each["level"] == level)
        for level in ("note", "failed")
    }


def test_doctor_passes_the_shipped_roles_and_names_each_thing_that_is_wrong(rig, monkeypatch):
    rig.load(PAIR)
    notes = ["Emergent maintenance", "Graceful termination", "Safe reboots"]
    assert doctor(rig) == {"note": notes, "failed": []}
    monkeypatch.setenv("AIRFLOW_CONN_READER", json.dumps(rig.box.kubernetes_connection(read_only=True)))
    rig.configure(mode="dry_run", connections={"kubernetes": "reader"})
    assert doctor(rig)["failed"] == []

    unreadable = {"gpu-reservation": {"readable": False}}
    rig.load(
        PAIR,
        channel="UNSPECIFIED",
        denied=["compute.instances.start"],
        reservations=unreadable,
        settings={"mode": "auto"},
    )
    found = doctor(rig)
    assert (found["failed"], "Reservation" in found["note"]) == (["IAM", "RBAC", "Release channel"], True)
    rig.configure(connections={"google": None})
    assert doctor(rig)["failed"] == ["Google Cloud connection"]


@pytest.mark.parametrize(("name", "more"), [("read-only", {}), ("operator", permissions.IAM_TO_ACT)])
def test_the_iam_roles_hold_exactly_what_is_needed(name, more):
    role = yaml.safe_load((ROOT / f"include/iam/{name}.yaml").read_text())
    assert role["includedPermissions"] == list(permissions.IAM_TO_READ | more)


def test_init_writes_a_project_and_keeps_what_a_person_has_changed(tmp_path):
    assert pitstop("init", tmp_path).exit_code == 0
    assert pitstop("check", tmp_path / "include/clusters/example.yaml").exit_code == 0
    (tmp_path / "include/clusters/example.yaml").rename(tmp_path / "include/clusters/mine.yaml")
    for name in ("include/rbac/operator.yaml", "dags/gke_patrol.py"):
        (tmp_path / name).write_text("edited")
    pitstop("init", tmp_path)
    assert [path.name for path in (tmp_path / "include/clusters").iterdir()] == ["mine.yaml"]
    assert (tmp_path / "include/rbac/operator.yaml").read_text() == "edited"
    assert (tmp_path / "dags/gke_patrol.py").read_text() == (ROOT / "dags/gke_patrol.py").read_text()
    assert pitstop("init", tmp_path / "dags/gke_patrol.py").exit_code == 2


def test_a_team_can_use_the_operators_in_its_own_dag(rig):
    rig.load(PAIR | FAR, {"name": "due"})
    example = runpy.run_path(str(ROOT / "include/examples/wait_for_safe_nodes.py"))
    rig.scheduler.dags = {"own": example["dag"]}
    run = rig.scheduler.start("own").finish()
    assert (run.state, run.xcoms["choose_nodes", "nodes"]) == ("success", ["gpu-0", "gpu-1"])


def pause(rig, *more):
    assert pitstop("pause", "--config", rig.file, "--reason", "x", *more).exit_code == 0


def test_a_pause_ends_a_drain_that_waits(rig):
    rig.load(PAIR, workloads=[TRAIN | {"grace": NEVER, "stops_in": NEVER}])
    run = rig.batch("gpu-0", "gpu-1").until_waiting("drain_nodes")
    pause(rig)
    assert "has paused" in run.finish().record["summary"]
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


def test_what_the_patrol_does_by_itself_is_on_record(rig):
    rig.load({"name": "gpu"}, settings={"mode": "dry_run", "modes": {"maintenance": "auto"}})
    rig.batch("gpu").through("cordon_nodes").delete()
    rig.box.kube.delete("/api/v1/namespaces/pitstop/configmaps/ledger")
    rig.scheduler.start("gke_patrol__sandbox", scheduled=True).through("record_round")
    (row,) = audit("--node", "gpu")
    assert (row["action"], row["summary"].endswith("so it was freed")) == ("gke_patrol", True)


@pytest.mark.parametrize(
    "extra", [{"keyfile_dict": "{"}, {"key_path": "/absent.json"}, {"keyfile_dict": '{"private_key": "x"}'}]
)
def test_doctor_explains_credentials_that_cannot_be_loaded(rig, monkeypatch, extra):
    rig.load(PAIR)
    monkeypatch.setenv(
        "AIRFLOW_CONN_SANDBOX", json.dumps({"conn_type": "google_cloud_platform", "extra": extra})
    )
    assert doctor(rig)["failed"] == ["Google Cloud connection"]


@pytest.mark.parametrize("path", ["nowhere://bucket", __file__, "/absent"])
def test_audit_explains_a_wrong_path(path):
    result = pitstop("audit", "--path", path)
    assert (result.exit_code, "holds no audit records" in result.stderr) == (2, True)
