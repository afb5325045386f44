"""Upgrades a pool at a time: holds and exclusions of single pools, slices, GPU drivers, and resuming."""

import pytest

from pitstop.model.reasons import Code
from tests.batch.test_swap import end_job
from tests.rig.cluster_files import window
from tests.rig.faults import HEALTH_CHECK, install_health_check, reasons
from tests.rig.scenarios import CLEAR, DAY, EMBED, HOUR, PROTECTED, TPU, TPUS_IN_AUTO, serve, slurm
from tests.rig.upgrades import MINOR, NO_STANDING, OLD, is_pool_update, scopes
from tests.upgrades.test_rollout import (
    BIG,
    NO_SOAK,
    SMALL,
    SYSTEM,
    TRAIN,
    approved,
    load,
    load_behind,
    versions,
)

BY_POOL = {"upgrades": {"hold_scope": "NODE_POOL", "standing": "none", "soak": "0s"}}
GUARDED = {"name": "guarded", "nodes": ["small"], "annotations": PROTECTED}


def last_run(rig):
    return list(rig.scheduler.runs.values())[-1]


def test_a_protected_job_excludes_only_its_pool_and_only_pitstops_own_exclusion_is_lifted(rig):
    theirs = TRAIN | {"annotations": PROTECTED}
    load(
        rig,
        SMALL,
        BIG,
        SYSTEM,
        workloads=[GUARDED, theirs],
        pools={"big": {"excluded": True}},
        settings=BY_POOL,
    )
    assert rig.gate().finish().state == "success"
    assert (rig.box.cloud.excluded_pools, scopes(rig)) == ({"small", "big"}, {})
    end_job(rig, "guarded"), end_job(rig, "train")
    rig.gate().finish()
    assert (rig.box.cloud.excluded_pools, set(versions(rig).values())) == ({"big"}, {OLD})
    rig.box.cloud.excluded_pools.add("small")  # a person's, this time
    assert (rig.gate().finish().ending, rig.box.cloud.excluded_pools) == ("Nothing to do", {"small", "big"})
    rig.assert_clean()


@pytest.mark.parametrize(
    "settings",
    [NO_SOAK, pytest.param(BY_POOL, marks=pytest.mark.soak)],
    ids=["a cluster's scope", "NODE_POOL"],
)
def test_a_protected_job_holds_no_other_pool_back_and_its_own_goes_last(rig, settings):
    load_behind(rig, SMALL, BIG, workloads=[GUARDED, TRAIN], settings=settings)
    (held,) = approved(rig).through("start_next").children
    assert held.until_waiting("await_gates").poll().waits_for == Code.GATE_CLOSED
    assert (versions(rig)["small"], versions(rig)["big-0"]) == (OLD, MINOR)
    end_job(rig, "guarded")
    assert (held.finish().state, set(versions(rig).values())) == ("success", {MINOR})
    rig.assert_clean()


@pytest.mark.parametrize("node", [TPU, TPU | CLEAR], ids=["maintained first", "clear"])
@pytest.mark.soak
def test_a_slice_is_drained_before_gke_recreates_it_in_one_step(rig, node):
    pools = {"tpu": {"renames": True, "max_surge": 1, "max_unavailable": 0}}
    load_behind(rig, node, workloads=[EMBED], pools=pools, settings=TPUS_IN_AUTO)
    assert approved(rig).finish().state == "success"
    assert (set(versions(rig).values()), len(rig.box.maintained())) == (
        {MINOR},
        2 * ("maintenance" not in node),
    )
    rig.await_pods("embed", 2)
    assert rig.box.referee.interruptions == {"embed": 1}
    rig.assert_clean()


@pytest.mark.soak
def test_a_slurm_pool_is_upgraded_once_its_jobs_have_ended(rig):
    load_behind(rig, BIG, workloads=[slurm("big-0", "big-1", "big-2", big_1=DAY)])
    run = approved(rig).until_waiting("drain_pool")
    rig.advance(24 * HOUR)
    assert run.poll().waits_for == Code.DRAINING_ITSELF
    rig.box.run_slurm_job("big-1", 0)
    assert (run.finish().state, set(versions(rig).values())) == ("success", {MINOR})
    rig.assert_clean()


@pytest.mark.soak
def test_a_step_waits_for_its_pools_window_and_keeps_its_floor(rig):
    pools = {"big": {"windows": window(3, 4)}}
    load_behind(rig, BIG, workloads=[serve("big-0", "big-1")], settings={"pools": pools})
    assert approved(rig).until_waiting("await_gates").poll().waits_for == Code.GATE_CLOSED
    last_run(rig).marked = "failed"
    rig.configure(pools={"big": {"min_ready_replicas": 1}})
    assert rig.upgrade().finish().code("open_upgrade") == Code.GATE_CLOSED


@pytest.mark.soak
def test_a_gpu_driver_goes_through_the_same_gates_canary_and_checks(rig):
    own = {"name": "own", "pool": "own"} | CLEAR
    pools = {"own": {"gpu_driver": "INSTALLATION_DISABLED"}}
    load(rig, SMALL, BIG, SYSTEM, own, workloads=[TRAIN], pools=pools, settings=HEALTH_CHECK)
    install_health_check(rig)
    run = approved(rig, action="change_gpu_driver", gpu_driver="latest", canary="big").until_waiting(
        "soak_canary"
    )
    assert [rig.box.cloud.vm(name).gpu_driver for name in ("big-0", "small")] == ["LATEST", ""]
    rig.advance(24 * HOUR)
    assert {each.state for each in run.finish().family} == {"success"}
    assert [each.path.rpartition("/")[2] for each in filter(is_pool_update, rig.writes())] == ["big", "small"]
    assert (set(versions(rig).values()), rig.box.referee.interruptions) == ({OLD}, {"train": 1})
    rig.assert_clean()


@pytest.mark.soak
def test_a_driver_change_that_failed_part_way_is_not_taken_for_done(rig):
    load(rig, BIG, pools={"big": {"fails_after": 1}})
    assert approved(rig, action="change_gpu_driver", gpu_driver="latest").finish().state == "failed"
    resumed = approved(rig, action="resume").finish()
    assert resumed.state == "success", resumed
    assert {vm.gpu_driver for vm in rig.box.cloud.vms.values()} == {"LATEST"}
    rig.assert_clean()


@pytest.mark.parametrize(
    "form",
    [
        {"action": "change_gpu_driver"},
        {"gpu_driver": "latest"},
        {"action": "change_gpu_driver", "gpu_driver": "latest", "pools": ["system"]},
        {"canary": "system"},
        {"action": "resume"},
    ],
)
def test_a_form_that_makes_no_sense_is_refused(rig, form):
    load(rig, SMALL, SYSTEM)
    assert (rig.upgrade(**form).finish().ending, rig.stored("upgrades")) == ("Refused", "{}")


@pytest.mark.soak
def test_an_abandoned_rollout_raises_an_alert_and_is_resumed_with_a_new_approval(rig):
    third = {"name": "third", "pool": "third"} | CLEAR
    load_behind(
        rig, SMALL, BIG, third, settings=NO_SOAK | {"upgrades": NO_SOAK["upgrades"] | NO_STANDING["upgrades"]}
    )
    (second,) = approved(rig, pools=["small", "big"]).through("record_outcome").children
    assert rig.upgrade(action="resume").finish().code("open_upgrade") == Code.ROLLOUT_UNDER_WAY
    second.marked = "failed"
    rig.gate(scheduled=True).finish()
    assert reasons(rig) == ["RolloutStopped"]
    assert approved(rig, action="resume").finish().state == "success"
    assert (versions(rig)["big-2"], versions(rig)["third"], rig.box.referee.triggers) == (
        MINOR,
        OLD,
        {"small": 1, "big": 1},
    )
    rig.assert_clean()


@pytest.mark.soak
def test_a_pool_in_approve_is_asked_for_and_an_exclusion_seen_off_is_no_longer_pitstops(rig):
    load(rig, SMALL, workloads=[GUARDED], settings=BY_POOL)
    rig.gate().finish()
    rig.box.cloud.excluded_pools.clear()
    rig.configure(pools={"small": {"mode": "approve"}})
    rig.gate().until_waiting("request_approval").answer("Reject").finish()
    assert rig.box.cloud.excluded_pools == set()
    rig.box.cloud.excluded_pools.add("small")  # by its owner, this time
    rig.configure(pools={"small": {"mode": "auto"}})
    end_job(rig, "guarded")
    assert (rig.gate().finish().state, rig.box.cloud.excluded_pools) == ("success", {"small"})
