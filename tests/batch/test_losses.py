"""On default settings, Pitstop destroys nothing that it cannot give back."""

from datetime import timedelta

from pitstop.model.reasons import Code
from pitstop_sandbox import wait_for
from pitstop_sandbox.cluster.kube import collection, path_of
from tests.rig.faults import GPU, REBOOTS_SAFELY, ROAMING, STANDBY, incident, reasons
from tests.rig.scenarios import CLEAR, DAY, FAR, HOUR, PAIR, TRAIN, serve

RAY = {"kind": "RayCluster", "name": "ray", "nodes": ["gpu-0", "gpu-1"]}
ONE_DUE = [{"name": "gpu-0"}, {"name": "gpu-1"} | CLEAR]
QUEUED = {"labels": {"cloud.google.com/gke-queued": "true"}}


def uids(rig, workload):
    return {pod["spec"]["nodeName"]: pod["metadata"]["uid"] for pod in rig.pods(workload)}


def bind_local_volume(rig, node):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
    spec = {
        "capacity": {"storage": "375Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": "/mnt/disks/ssd0"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        "claimRef": {"namespace": "ml", "name": "shards"},
    }
    rig.box.kube.create("/api/v1/persistentvolumes", {"metadata": {"name": "ssd"}, "spec": spec})
    rig.box.kube.patch("/api/v1/persistentvolumes/ssd/status", {"status": {"phase": "Bound"}})


def test_a_ray_cluster_is_touched_only_after_an_approval_and_then_loses_only_one_worker(rig):
    rig.load(*ONE_DUE, workloads=[RAY])
    before = uids(rig, "ray")
    (run,) = rig.planned()
    run.until_waiting("request_approval")
    assert (run.states["request_approval"], rig.cordoned()) == ("awaiting_input", set())
    run.answer("Approve").finish()
    rig.await_pods("ray", 2)
    assert (rig.box.maintained(), uids(rig, "ray")["gpu-1"]) == ({"gpu-0"}, before["gpu-1"])
    rig.assert_clean()


def test_a_last_call_takes_no_more_of_a_ray_cluster_than_the_host_would(rig):
    rig.load({"name": "gpu-0", "maintenance": {"starts_in": 100}}, ONE_DUE[1], workloads=[RAY])
    before = uids(rig, "ray")
    (run,) = rig.patrol().children
    run.through("drain_nodes")
    assert uids(rig, "ray") == {"gpu-1": before["gpu-1"]}


def test_a_fault_does_not_stop_an_interactive_ray_jobs_head_unasked(rig):
    rig.load(GPU | {"count": 3}, workloads=[ROAMING | {"kind": "RayJob"}], version=REBOOTS_SAFELY)
    rig.box.kube.patch(f"{collection('RayJob', 'ml')}/train", {"spec": {"submissionMode": "InteractiveMode"}})
    (head,) = rig.box.kube.pods("gpu-0")
    rig.box.kube.patch(path_of("Pod", head), {"metadata": {"labels": {"ray.io/node-type": "head"}}})
    before = uids(rig, "train")
    (reboot,) = incident(rig, "gpu-0", xid=48).through("record_outcome").children
    assert reboot.until_waiting("request_approval").states["request_approval"] == "awaiting_input"
    assert (uids(rig, "train"), "JobNotRestarted" in reasons(rig)) == (before, True)


def test_a_job_on_queued_nodes_keeps_them_until_its_owner_agrees(rig):
    rig.load(PAIR | QUEUED, workloads=[TRAIN])
    (run,) = rig.planned()
    assert run.until_waiting("request_approval").states["request_approval"] == "awaiting_input"
    run.answer("Reject").finish()
    assert (rig.nodes_of("train"), rig.box.referee.interruptions) == ({"gpu-0", "gpu-1"}, {})

    agreed = {"metadata": {"annotations": {"pitstop/safe-to-stop": "true"}}}
    rig.box.kube.patch(f"{collection('Job', 'ml')}/train", agreed)
    (run,) = rig.planned()
    run.through("cordon_nodes").poll(1)
    wait_for(lambda: not rig.box.cloud.vms, 30, "GKE to take its nodes back")


def test_a_batch_gives_way_to_work_that_a_stop_would_destroy_and_that_has_come_since(rig):
    rig.load(PAIR, workloads=[TRAIN | {"gpus": 1}])
    (run,) = rig.planned()
    rig.box.add_workload(RAY | {"gpus": 1})
    assert (Code.STOP_DESTROYS in run.finish().codes, rig.box.referee.interruptions) == (True, {})


def test_a_report_that_would_wipe_a_bound_volume_waits_for_a_person_and_a_reboot_does_not(rig):
    rig.load(GPU, version=REBOOTS_SAFELY)
    bind_local_volume(rig, "gpu")
    assert incident(rig, xid=48).finish().children[0].state == "success"
    (report,) = incident(rig, xid=48).through("record_outcome").children
    report.until_waiting("request_approval")
    assert (report.states["request_approval"], rig.box.cloud.reported) == ("awaiting_input", [])
    report.answer("Approve").finish()
    assert [each["node"] for each in rig.box.cloud.reported] == ["gpu"]


def test_an_idle_node_with_a_bound_volume_holds_up_no_other(rig):
    rig.load(PAIR | FAR)
    bind_local_volume(rig, "gpu-0")
    batches = rig.night(dry_run=True).finish().record["plan"]["batches"]
    assert {tuple(each["nodes"]): each["needs_approval"] for each in batches} == {
        ("gpu-0",): True,
        ("gpu-1",): False,
    }


def test_a_services_only_replica_waits_for_room_until_its_last_window(rig):
    def planned():
        plan = rig.night(dry_run=True).finish().record["plan"]
        return [each["nodes"] for each in plan["batches"]], {each["code"] for each in plan["skipped"]}

    other = {"name": "other", "nodes": ["gpu-1"]}
    rig.load(*ONE_DUE, workloads=[serve("gpu-0", gpus=8, pinned=False, annotations={})])
    (run,) = rig.planned()
    rig.box.add_workload(other)  # it takes the room that the plan had counted on
    assert (Code.NO_ROOM in run.finish().codes, rig.nodes_of("serve")) == (True, {"gpu-0"})
    assert planned() == ([], {Code.NO_ROOM})
    rig.box.schedule_maintenance("gpu-0", DAY / 2)
    rig.night().finish()
    assert rig.box.maintained() == {"gpu-0"}


def test_in_approve_a_last_call_and_a_quarantine_wait_for_nobody(rig):
    soon = {"name": "gpu", "count": 2, "maintenance": {"starts_in": 100}}
    rig.load(soon, {"name": "bad"} | CLEAR, workloads=[TRAIN], settings={"mode": "approve"})
    rig.box.inject_fault("bad", xid=48)
    runs = {run.dag_id: run for run in rig.patrol().children}
    runs["gke_host_maintenance"].through("drain_nodes")
    assert (rig.suspended("train"), rig.cordoned()) == (True, {"bad", "gpu-0", "gpu-1"})


def test_a_last_call_leaves_a_pod_its_whole_grace_period(rig):
    slow = TRAIN | {"grace": 3600, "annotations": {"pitstop/last-checkpoint": "never"}}
    rig.load(PAIR | {"maintenance": {"starts_in": 3 * 3600, "can_reschedule": False}}, workloads=[slow])
    rig.configure(maintenance={"last_call_lead": "30m"})
    rig.advance(HOUR)
    assert rig.patrol().children == []
    rig.advance(timedelta(minutes=41))
    (run,) = rig.patrol().children
    run.until_waiting("drain_nodes")
    rig.advance(timedelta(minutes=15))  # no checkpoint has come, and 64 minutes are left
    run.through("trigger_maintenance").until_waiting("await_restart").poll()
    assert (rig.suspended("train"), run.state, rig.cordoned()) == (True, "running", {"gpu-0", "gpu-1"})


def test_gke_does_not_take_a_standby_for_opportunistic_maintenance(rig):
    idle = {"labels": {"node.gke.io/opportunistic-config": "0.2"}}
    rig.load(GPU | idle | {"count": 2}, settings={"faults": {"standbys": {"gpu": 1}}})
    rig.patrol()
    assert STANDBY in rig.taints("gpu-0")
    for name in ("gpu-0", "gpu-1"):
        rig.box.schedule_maintenance(name, 30 * DAY)
    wait_for(rig.box.maintained, 30, "GKE to take an idle node")
    assert rig.box.maintained() == {"gpu-1"}
    assert not rig.box.cloud.vm("gpu-0").event.ongoing

    rig.configure(faults={"standbys": None})
    rig.patrol()
    assert "cloud.google.com/opportunistic-disable" not in rig.labels("gpu-0")
