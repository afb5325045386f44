"""Placeholders, and other programs' annotations."""

import pytest

from pitstop.clients.kubernetes import workload_objects
from pitstop.model.reasons import Code
from tests.rig.faults import ROAMING, incident
from tests.rig.scenarios import CLEAR, FAR, PAIR, TRAIN, serve

SAFE_TO_EVICT = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
DO_NOT_DISRUPT = {"karpenter.sh/do-not-disrupt": "true"}


def test_a_node_with_only_a_placeholder_is_idle(rig):
    rig.load(PAIR | FAR, workloads=[serve("gpu-0", gpus=8, placeholder=True), serve("gpu-1", name="real")])
    (run,) = rig.night().finish().children
    assert (rig.box.maintained(), run.record["batches"][0]["claim"]["stopped"]) == ({"gpu-0"}, {})
    rig.assert_clean()


@pytest.mark.parametrize(
    ("priority", "owner", "image", "annotations", "is_work"),
    [
        (-10, "ReplicaSet", "ubuntu sleep infinity", {}, False),
        (-10, None, "ubuntu /bin/sh -c sleep 3600", {}, False),
        (-10, "ReplicaSet", "vllm", {}, True),
        (-10, None, "ubuntu sh -c sleep 5; train", {}, True),
        (-10, "Job", "registry.k8s.io/pause:3.10", {}, False),
        (-10, "Job", "example.test/train-with-pause", {}, True),
        (-10, "ReplicaSet", "pause", {"pitstop/do-not-disturb": "true"}, True),
        (0, "ReplicaSet", "pause", {}, True),
    ],
)
def test_a_job_of_low_priority_is_still_work(priority, owner, image, annotations, is_work):
    owners = [{"kind": owner, "name": "x", "controller": True}] * bool(owner)
    image, *command = image.split()
    container = {"image": image, "command": command, "resources": {"limits": {"nvidia.com/gpu": "8"}}}
    raw = {
        "metadata": {"name": "p", "ownerReferences": owners, "annotations": annotations},
        "spec": {"priority": priority, "containers": [container]},
    }
    pod = workload_objects.pod(raw)
    assert (not pod.system, pod.gpus) == (is_work, 8 * is_work)


@pytest.mark.parametrize("annotation", [SAFE_TO_EVICT, DO_NOT_DISRUPT])
def test_other_programs_annotations_protect_a_job_unless_the_file_says_otherwise(rig, annotation):
    rig.load(PAIR, workloads=[TRAIN | {"pod_annotations": annotation}])
    plan = rig.night().finish().record["plan"]
    assert ({each["code"] for each in plan["skipped"]}, rig.box.maintained()) == (
        {Code.DO_NOT_DISTURB},
        set(),
    )
    rig.configure(workloads={"protected_by": []})
    assert len(rig.night(dry_run=True).finish().record["plan"]["batches"]) == 1


@pytest.mark.soak
def test_they_do_not_keep_a_job_on_a_dead_gpu(rig):
    rig.load(PAIR | CLEAR | {"count": 3}, workloads=[ROAMING | {"pod_annotations": SAFE_TO_EVICT}])
    incident(rig, "gpu-0", xid=48).through("restart_jobs")
    rig.await_pods("train", 2)
    assert rig.nodes_of("train") == {"gpu-1", "gpu-2"}
