"""The autoscaler, auto-repair, GKE's own pods, and nodes of other kinds."""

import json
import time

import pytest

from pitstop_sandbox import wait_for
from pitstop_sandbox.simulator.dra import API, SLICES
from tests.rig.commands import pitstop
from tests.rig.faults import GPU, HEALTH_CHECK, incident, install_health_check, reasons
from tests.rig.flows import run_to_rest
from tests.rig.scenarios import CLEAR, FAR, GKES_OWN, LINGERING, NEVER, PAIR, TPU, TRAIN

EXEMPT = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
DNS = {"kind": "Deployment", "name": "kube-dns", "namespace": "kube-system", "gpus": 0, "pinned": False}
SYSTEM = {"name": "system", "pool": "system", "machine": "e2-standard-4"} | CLEAR


def exemptions(rig):
    found = {name: rig.node(name)["metadata"]["annotations"].get(EXEMPT) for name in rig.box.cloud.vms}
    return {name: value for name, value in found.items() if value}


def annotate(rig, name, value):
    rig.box.kube.patch_node(name, {"metadata": {"annotations": {EXEMPT: value}}})


def cordon(rig, name, value):
    rig.box.kube.patch_node(name, {"spec": {"unschedulable": value}})


def test_the_autoscaler_spares_nodes_that_are_emptied_or_kept_for_a_job(rig):
    nodes = {"name": "gpu-0"}, {"name": "gpu-1"} | CLEAR, {"name": "unneeded"} | CLEAR
    rig.load(*nodes, workloads=[TRAIN], timing=LINGERING, pools={"gpu": {"scale_down_after": 1.5}})
    run = rig.batch("gpu-0").until_waiting("await_restart")
    time.sleep(2)
    wait_for(lambda: "unneeded" not in rig.box.cloud.vms)
    assert exemptions(rig) == {"gpu-0": "true", "gpu-1": "true"}
    rig.end_maintenance("gpu-0")
    assert (run.finish().state, exemptions(rig)) == ("success", {})
    rig.assert_clean()


def test_only_pitstops_own_exemption_is_undone(rig):
    rig.load({"name": "gpu", "count": 3})
    annotate(rig, "gpu-0", "true")
    annotate(rig, "gpu-1", "false")
    run = rig.batch("gpu-0", "gpu-1", "gpu-2").through("cordon_nodes")
    assert set(exemptions(rig).values()) == {"true"}
    annotate(rig, "gpu-2", None)
    annotate(rig, "gpu-2", "true")
    run.finish()
    assert exemptions(rig) == {"gpu-0": "true", "gpu-1": "false", "gpu-2": "true"}


def test_an_uncordon_ends_a_quarantine_and_its_exemption_for_good(rig):
    rig.load(GPU)
    incident(rig, xid=9999, shows_in=["log"]).finish()
    annotate(rig, "gpu", None)  # as release 0.1.0 left it
    rig.box.kube.patch_node("gpu", {"metadata": {"annotations": {"pitstop/scale-down-disabled": None}}})
    rig.patrol()
    assert exemptions(rig) == {"gpu": "true"}

    cordon(rig, "gpu", None)
    rig.patrol()
    assert (rig.annotation("gpu", "quarantine"), exemptions(rig)) == (None, {})


@pytest.mark.soak
def test_a_second_cordon_is_its_owners_although_the_uncordon_went_unseen(rig):
    rig.load(GPU)
    incident(rig, xid=9999, shows_in=["log"]).finish()
    cordon(rig, "gpu", None)
    cordon(rig, "gpu", True)
    rig.box.bring_back("gpu")  # a restart, which ends the fault
    rig.box.schedule_maintenance("gpu", 86400)
    run = rig.batch("gpu").finish()
    assert (run.state, rig.box.maintained()) == ("success", {"gpu"}), run
    assert (rig.cordoned(), rig.annotation("gpu", "quarantine")) == ({"gpu"}, None)


@pytest.mark.parametrize("cured_by", ["reboot", "report"])
def test_a_node_that_is_recreated_in_mid_repair_is_checked_before_it_serves(rig, cured_by):
    rig.load(GPU, timing={"repair": NEVER}, pools={"gpu": {"repair_after": 1}}, settings=HEALTH_CHECK)
    install_health_check(rig)
    rig.box.inject_fault("gpu", cured_by=cured_by)  # which only a health check finds
    old = rig.box.cloud.vm("gpu")
    rig.report("gpu").through("report_host")
    wait_for(lambda: rig.box.cloud.vms.get("gpu", old) is not old, 30, "auto-repair")
    assert rig.cordoned() == set()

    rig.patrol()
    assert rig.cordoned() == {"gpu"}
    run_to_rest(rig)
    assert len(rig.box.kube.list("/apis/batch/v1/namespaces/pitstop/jobs")) == 1
    rig.assert_clean(cordoned=["gpu"] * (cured_by == "report"))


def test_a_recreated_node_stays_quarantined_and_an_xid_of_its_new_boot_counts(rig):
    rig.load(GPU)
    incident(rig, xid=9999, shows_in=["log"], cured_by="nothing").finish()
    rig.box.auto_repair("gpu")
    run_to_rest(rig)
    assert rig.annotation("gpu", "quarantine")
    rig.assert_clean(cordoned=["gpu"])


def test_a_recreated_node_that_pitstop_may_not_cordon_again_raises_an_alert(rig):
    rig.load(GPU)
    incident(rig, xid=9999, shows_in=["log"], cured_by="reboot").finish()
    rig.configure(modes={"quarantine": "dry_run"})
    rig.box.auto_repair("gpu")
    rig.patrol()
    assert (rig.cordoned(), reasons(rig).count("FaultLeftAlone")) == (set(), 1)


@pytest.mark.soak
def test_gkes_own_pods_are_evicted_but_leave_a_node_idle_and_its_approval_whole(rig):
    rig.load(PAIR | FAR, SYSTEM, workloads=[DNS | {"nodes": ["gpu-0"]}], settings={"mode": "approve"})
    night = rig.night().until_waiting("request_approval").answer("Approve")
    rig.box.add_workload(DNS | {"name": "konnectivity-agent", "nodes": ["gpu-1"]})
    (batch,) = night.finish().record["plan"]["batches"]
    assert (batch["workloads"], rig.box.maintained()) == ([], {"gpu-0", "gpu-1"})
    assert rig.box.referee.interruptions == {"kube-dns": 1, "konnectivity-agent": 1}
    rig.assert_clean()


@pytest.mark.soak
def test_dra_nodes_are_counted_by_their_slices_and_their_jobs_by_their_claims(rig, tmp_path):
    rig.load(PAIR | {"dra": True}, {"name": "lame", "dra": True} | CLEAR, workloads=[TRAIN, GKES_OWN])
    rig.box.inject_fault("lame", lost_gpus=1)

    def plan(*more):
        (tmp_path / "s.json").write_text(json.dumps(rig.box.snapshot(*more)))
        return json.loads(
            pitstop("plan", "--config", rig.file, "--snapshot", tmp_path / "s.json", "--json").stdout
        )

    whole, bare = plan(SLICES, f"{API}/resourceclaims"), plan()
    live = json.loads(pitstop("plan", "--config", rig.file, "--json").stdout)
    for each in (whole, live):
        assert (each["budget"]["out"], each["batches"][0]["gpu_hours_lost"], each["warnings"]) == (
            ["lame"],
            12,
            [],
        )
    assert (bare["budget"]["out"], len(bare["warnings"])) == ([], 2)

    assert (rig.night().finish().state, rig.box.maintained()) == ("success", {"gpu-0", "gpu-1"})
    rig.await_pods("train", 2)
    assert [run.conf["node"] for run in rig.patrol().children] == ["lame"]
    assert (rig.fault_history().trip, rig.box.referee.verdict()) == (None, [])


def test_nodes_that_are_not_managed_are_left_alone_and_shown_at_risk(rig):
    autopilot = {"name": "gk3-sandbox-1", "pool": "auto"}
    mine = {"name": "theirs", "labels": {"team": "other"}}
    settings = {"nodes": {"exclude": {"team": "other"}}}
    rig.load(TPU, autopilot, mine, pools={"auto": {"autopilot": True}}, settings=settings)
    plan = rig.night().finish().record["plan"]
    at_risk = {each["node"]: each["reason"] for each in plan["forecast"]["at_risk"]}
    assert ([each["dry_run"] for each in plan["batches"]], sorted(at_risk)) == (
        [True],
        ["gk3-sandbox-1", "theirs", "tpu-0", "tpu-1"],
    )
    assert ("TPU" in at_risk["tpu-0"], "Autopilot" in at_risk["gk3-sandbox-1"]) == (True, True)
    assert rig.report("gk3-sandbox-1").finish().state == "failed"
    rig.patrol(), rig.patrol()
    assert (reasons(rig), rig.cordoned()) == (["NodesNotManaged"] * 2, set())


def test_a_tpu_job_that_is_about_to_be_killed_raises_an_alert(rig):
    rig.load(
        TPU | {"maintenance": {"starts_in": 100}}, workloads=[{"name": "embed", "nodes": ["tpu-0", "tpu-1"]}]
    )
    rig.patrol()
    assert "Job/ml/embed" in dict(rig.alerts())["LastCallBlocked"]
