"""A mark goes when its reason has, and `pitstop uninstall` takes back all of them."""

import json
from datetime import timedelta

import pytest

from pitstop_sandbox import wait_for
from pitstop_sandbox.cluster.kube import collection
from tests.rig import kueue
from tests.rig.commands import pitstop
from tests.rig.faults import GPU, REBOOTS_SAFELY, ROAMING, STANDBY, incident
from tests.rig.scenarios import CLEAR, DAY, LINGERING, NEVER, PROTECTED
from tests.rig.upgrades import scopes

JOB = f"{collection('Job', 'ml')}/train"
QUEUED = {"name": "train", "nodes": ["gpu-0", "gpu-1"], "queue": "q"}
HALF_DUE = [{"name": "gpu-0"}, {"name": "gpu-1"} | CLEAR]
ONE_STANDBY = {"faults": {"standbys": {"gpu": 1}}}


def next_stop(rig):
    return rig.box.kube.job("train")["metadata"].get("annotations", {}).get("pitstop/next-stop")


def test_a_job_that_is_deleted_while_suspended_frees_its_quota_and_nodes_at_the_next_poll(rig):
    rig.load(*HALF_DUE, workloads=[QUEUED], queues={"q": 16}, timing=LINGERING)
    run = rig.batch("gpu-0").until_waiting("await_restart")
    assert (kueue.quota(rig), "pitstop/reserved" in rig.taints("gpu-1")) == ([0], True)
    rig.box.kube.delete(JOB)
    rig.forget_shared_reads()
    run.poll(1)
    assert (kueue.quota(rig), rig.marks()) == ([16], {"gpu-0"})

    queue = rig.box.kube.get(kueue.queue_path(rig))
    queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]["nominalQuota"] = "24"
    applied = json.dumps(queue | {"metadata": {"name": "q"}}).encode()
    path, kind = (
        f"{kueue.queue_path(rig)}?fieldManager=helm",
        {"Content-Type": "application/apply-patch+yaml"},
    )
    assert rig.box.kube.send("PATCH", path, applied, kind).status == 200  # and not a conflict with Pitstop


def test_dry_run_takes_back_standbys_exemptions_and_notices(rig):
    rig.load(*HALF_DUE, {"name": "idle"} | CLEAR, workloads=[ROAMING], settings=ONE_STANDBY)
    rig.patrol()
    assert rig.marks() == {"gpu-0", "idle", "train"}
    rig.configure(mode="dry_run")
    rig.patrol()
    assert (rig.marks(), rig.node("idle")["metadata"]["annotations"].keys()) == (
        set(),
        rig.node("gpu-1")["metadata"]["annotations"].keys(),
    )


def test_a_postponement_wakes_the_patrol_which_moves_the_jobs_next_stop(rig):
    rig.load({"name": "gpu-0", "maintenance": {"starts_in": 2.5 * DAY}}, HALF_DUE[1], workloads=[ROAMING])
    rig.patrol()
    before = next_stop(rig)
    waiting = rig.scheduler.start("gke_patrol__sandbox", scheduled=True).until_waiting("await_work")
    rig.request("postpone", "gpu-0").finish()
    waiting.through("queue_batches")
    assert before < next_stop(rig)


@pytest.mark.soak
def test_a_repaired_node_goes_to_the_job_that_lost_it_and_is_no_standby(rig):
    job = ROAMING | {"kind": "JobSet", "restarts": 3, "on_dead_gpu": "exits", "peers_crash_after": 0}
    backlog = {"name": "backlog", "nodes": ["gpu-0"], "waits": True}
    rig.load(GPU | {"count": 2}, workloads=[job], settings=ONE_STANDBY, version=REBOOTS_SAFELY)
    (reboot,) = incident(rig, "gpu-0", xid=48).through("record_outcome").children
    rig.box.add_workload(backlog)
    rig.advance(timedelta(hours=1))
    rig.patrol()
    reboot.finish()
    rig.scheduler.drive(lambda: [rig.patrol()], lambda: not rig.ledger().moves, "the job to run")
    rig.assert_clean()
    assert (rig.box.referee.trains("train"), STANDBY in rig.taints("gpu-0")) == (True, False)


def uninstall(rig, *more):
    return pitstop("uninstall", "--config", rig.file, *more)


def test_uninstall_leaves_the_cluster_as_it_was_found_and_says_what_it_took_back(rig):
    hero = {"name": "hero", "nodes": ["held"], "annotations": PROTECTED}
    others = [{"name": name} | CLEAR for name in ("idle", "bad")] + [
        {"name": "held", "pool": "other"} | CLEAR
    ]
    theirs = {"name": "theirs", "cordoned": True, "taints": [{"key": "team"}]} | CLEAR
    settings = ONE_STANDBY | {"upgrades": {"hold_scope": "NODE_POOL"}}
    rig.load(*HALF_DUE, *others, theirs, workloads=[QUEUED, hero], queues={"q": 16}, settings=settings)
    rig.gate().finish(), rig.request("hold", "held").finish()
    incident(rig, "bad", xid=9999)
    run = rig.batch("gpu-0").through("drain_nodes")
    assert (rig.marks() >= {"gpu-0", "gpu-1", "idle", "bad", "held", "q"}, bool(scopes(rig))) == (True, True)

    rig.box.requests.clear()
    foretold = uninstall(rig, "--dry-run")
    assert (foretold.exit_code, rig.writes()) == (0, [])
    done = uninstall(rig)
    assert (done.exit_code, set(foretold.stdout.splitlines()[1:]) <= set(done.stdout.splitlines())) == (
        0,
        True,
    )
    assert all(name in done.stdout for name in ("bad", "ClusterQueue", "pitstop-standing", "Pool other"))
    run.finish(), rig.patrol(), rig.gate(scheduled=True).finish()
    assert (rig.marks(), scopes(rig), rig.box.cloud.excluded_pools) == (set(), {}, set())
    assert (rig.cordoned(), "team" in rig.taints("theirs"), kueue.quota(rig)) == ({"theirs"}, True, [16])
    wait_for(lambda: rig.box.referee.trains("train"), 30, "the job")


def test_uninstall_is_refused_while_a_host_is_down_for_pitstop(rig):
    rig.load({"name": "gpu"}, timing=LINGERING)
    rig.batch("gpu").until_waiting("await_restart")
    rig.box.requests.clear()
    refused = uninstall(rig)
    assert (refused.exit_code, "gpu" in refused.stderr, rig.writes()) == (1, True, [])


def test_uninstall_resumes_no_job_beside_its_old_ranks(rig):
    rig.load(*HALF_DUE, workloads=[ROAMING | {"grace": NEVER, "stops_in": NEVER}])
    rig.batch("gpu-0").until_waiting("drain_nodes")
    assert (uninstall(rig).exit_code, rig.suspended("train")) == (1, True)
