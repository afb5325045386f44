"""The nodes that an upgrade makes, and the upgrades that make none or change no version."""

from pitstop.model.reasons import Code
from pitstop_sandbox import wait_for
from tests.rig.faults import HEALTH_CHECK, install_health_check
from tests.rig.scenarios import CLEAR, HOUR, NEVER, PAIR, TRAIN, serve
from tests.rig.upgrades import MINOR, OLD
from tests.upgrades.test_rollout import NO_SOAK, SMALL, approved, load, load_behind, versions

CHECKED = NO_SOAK | HEALTH_CHECK


def checked_nodes(rig):
    jobs = rig.box.kube.list("/apis/batch/v1/namespaces/pitstop/jobs")
    return {job["spec"]["template"]["spec"]["nodeName"] for job in jobs}


def await_gke(rig):
    wait_for(lambda: all(each.done for each in rig.box.cloud.cluster_operations), 30, "GKE's operation")


def test_a_node_that_gke_uncordons_takes_no_work_and_is_cordoned_again(rig):
    load_behind(rig, SMALL, settings=CHECKED, timing={"new_node": 3})
    install_health_check(rig)
    run = approved(rig).through("start_upgrade")
    rig.box.add_workload({"name": "eager", "nodes": ["small"], "waits": True})
    wait_for(lambda: versions(rig) == {"small": MINOR}, 30, "the new node")
    run.until_waiting("await_operation")
    await_gke(rig)
    assert rig.cordoned() == set()

    run.through("verify_health")
    assert (rig.cordoned(), checked_nodes(rig), rig.pods("eager")) == ({"small"}, {"small"}, [])
    assert run.finish().state == "success"
    rig.await_pods("eager", 1)
    rig.assert_clean()


def test_a_node_whose_gpus_were_taken_before_its_check_has_not_passed_it(rig):
    load_behind(rig, SMALL, settings=CHECKED)
    install_health_check(rig)
    run = approved(rig).through("start_upgrade")
    await_gke(rig)
    rig.box.add_workload({"name": "eager", "nodes": ["small"]})
    run.until_waiting("verify_health")
    rig.advance(2 * HOUR)
    assert (run.finish().code("judge_step"), checked_nodes(rig)) == (Code.ROLLOUT_STOPPED, set())
    assert (bool(rig.annotation("small", "quarantine")), len(rig.pods("eager"))) == (True, 1)


def test_an_old_node_that_a_failed_upgrade_left_as_it_was_needs_no_check(rig):
    replicas = serve("gpu-0", "gpu-1", pdb={"minAvailable": 1})
    pools, timing = {"gpu": {"fails_after": 0}}, {"forced_drain": NEVER}
    load_behind(rig, PAIR | CLEAR, workloads=[replicas], pools=pools, settings=CHECKED, timing=timing)
    install_health_check(rig)
    assert approved(rig).finish().code("judge_step") == Code.ROLLOUT_STOPPED
    rig.assert_clean()


def test_somebodys_cordon_stops_the_upgrade_and_if_waived_keeps_the_new_node_out(rig):
    load_behind(rig, SMALL | {"cordoned": True})
    assert rig.upgrade().finish().code("open_upgrade") == Code.GATE_CLOSED
    approved(rig, waive_repairs=True).finish()
    assert (versions(rig), rig.cordoned()) == ({"small": MINOR}, {"small"})


def test_a_flex_start_pool_takes_the_version_for_its_next_nodes_and_its_job_runs_on(rig):
    flex = PAIR | CLEAR | {"provisioning": "FLEX_START"}
    load_behind(rig, flex, workloads=[TRAIN], pools={"gpu": {"strategy": "SHORT_LIVED"}})
    run = approved(rig).finish()
    assert (run.state, run.children, rig.box.cloud.pool_versions) == ("success", [], {"gpu": MINOR})
    assert (set(versions(rig).values()), rig.box.referee.interruptions) == ({OLD}, {})
    assert rig.upgrade().finish().code("open_upgrade") == Code.NOTHING_TO_DO
    rig.assert_clean()


def test_an_upgrade_to_the_same_version_recreates_each_pool_once_and_can_be_resumed(rig):
    pools = {"small": {"pending_change": True}, "gpu": {"pending_change": True, "fails_after": 1}}
    load(rig, SMALL, PAIR | CLEAR, pools=pools)
    first = approved(rig, target=OLD).finish()
    assert [each.state for each in first.family] == ["success", "failed"]
    assert approved(rig, action="resume").finish().state == "success"
    assert all(vm.upgraded for vm in rig.box.cloud.vms.values())
    assert (set(versions(rig).values()), rig.box.referee.triggers) == ({OLD}, {"small": 1, "gpu": 2})
    rig.assert_clean()


def test_a_pinned_gpu_driver_changes_only_if_its_pool_is_named(rig):
    load(rig, SMALL, pools={"small": {"gpu_driver": "SPECIFIC"}})
    form = {"action": "change_gpu_driver", "gpu_driver": "latest"}
    assert rig.upgrade(**form).finish().code("open_upgrade") == Code.NOTHING_TO_DO
    assert approved(rig, pools=["small"], **form).finish().state == "success"
    assert rig.box.cloud.vm("small").gpu_driver == "LATEST"
    rig.assert_clean()
