import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.rig.commands import pitstop
from tests.rig.scenarios import CLEAR, DAY, FAR, GKES_OWN, PAIR, PROTECTED, RACK, TRAIN, serve

EXAMPLE = Path(__file__).parents[2] / "include/clusters/example.yaml"
NODE = {"kind": "Node", "metadata": {"name": "gpu"}}


def test_the_installed_command_checks_a_file_without_loading_airflow():
    command = [
        sys.executable,
        "-X",
        "importtime",
        Path(sys.executable).with_name("pitstop"),
        "check",
        EXAMPLE,
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert "ok (example, mode dry_run" in result.stdout
    assert " airflow" not in result.stderr


def test_check_reports_every_file_and_exits_2(tmp_path):
    (tmp_path / "bad.yaml").write_text("name: [")
    result = pitstop("check", tmp_path / "bad.yaml", EXAMPLE, tmp_path / "absent.yaml")
    assert result.exit_code == 2
    assert "example.yaml: ok" in result.stdout
    assert "bad.yaml:1: is not valid YAML" in result.stderr
    assert "absent.yaml: cannot be read" in result.stderr


def test_plan_gives_the_same_answer_from_a_snapshot_and_from_the_live_cluster(rig, tmp_path):
    workloads = [TRAIN, GKES_OWN, serve("web"), {"name": "eval", "nodes": ["kept"], "annotations": PROTECTED}]
    fixed = {"name": "fixed", "maintenance": {"can_reschedule": False}}
    rig.load(PAIR, RACK | FAR, {"name": "web"}, {"name": "kept"}, fixed, workloads=workloads)
    note = {"node.gke.io/upcoming-maintenance": '{"can_reschedule": "false"}'}
    rig.box.kube.patch_node("fixed", {"metadata": {"annotations": note}})
    snapshot = tmp_path / "snapshot.json"
    owners = "/apis/apps/v1/replicasets", "/apis/apps/v1/deployments"
    snapshot.write_text(json.dumps(rig.box.snapshot(*owners)), encoding="utf-16")
    common = "plan", "--config", rig.file, "--at", rig.now().isoformat()
    plan = json.loads(pitstop(*common, "--snapshot", snapshot, "--json").stdout)

    assert plan == json.loads(pitstop(*common, "--json").stdout)
    assert plan["window"]["open"]
    assert {(*batch["workloads"], batch["method"], len(batch["nodes"])) for batch in plan["batches"]} == {
        ("Job/ml/train", "label", 2),
        ("Deployment/ml/serve", "label", 1),
        ("sub_block", 3),
    }
    assert [each["node"] for each in plan["skipped"]] == ["fixed", "kept"]
    assert "6 nodes in 3 batches; 2 left alone" in pitstop(*common).stdout
    assert rig.writes() == []


def test_plan_takes_the_next_window_and_reads_a_bare_time_in_the_clusters_zone(tmp_path):
    (tmp_path / "s.json").write_text(json.dumps({"items": [NODE]}))
    result = pitstop(
        "plan", "--config", EXAMPLE, "--snapshot", tmp_path / "s.json", "--at", "2027-01-16 06:00", "--json"
    )
    window = {"start": "2027-01-19T04:00:00Z", "end": "2027-01-19T12:00:00Z", "open": False}
    assert json.loads(result.stdout)["window"] == window


@pytest.mark.parametrize(
    ("snapshot", "more", "cause"),
    [
        ('{"items": [', [], "s.json: is not valid JSON"),
        ("[]", [], "no `items` list"),
        ('{"items": []}', [], "holds no nodes"),
        ('{"items": [{"kind": "Node"}]}', [], "items[0].metadata: Field required"),
        ('{"items": [7]}', [], "items[0]: is not a Kubernetes object"),
        ("[" * 100_000, [], "nested too deeply"),
        (json.dumps({"items": [NODE]}), ["--at", "tonight"], "--at: 'tonight' is not a time"),
        (None, [], "connections.google"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_to_plan_exits_2_with_the_cause(tmp_path, snapshot, more, cause):
    if snapshot:
        (tmp_path / "s.json").write_text(snapshot)
        more = [*more, "--snapshot", tmp_path / "s.json"]
    result = pitstop("plan", "--config", EXAMPLE, "--json", *more)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize(("after_days", "preferred"), [(None, {"clear"}), (10, {"clear", "far"})])
def test_the_real_scheduler_follows_the_affinity_and_no_pod_is_left_pending(rig, after_days, preferred):
    rig.load({"name": "near"}, {"name": "far"} | FAR, {"name": "clear"} | CLEAR)
    flags = ["--after", int(rig.now().timestamp()) + after_days * DAY] if after_days else []
    spec = yaml.safe_load(pitstop("affinity", *flags).stdout)["spec"] | {
        "containers": [{"name": "main", "image": "none", "resources": {"limits": {"nvidia.com/gpu": 8}}}],
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
    }
    taken = []
    for name in ("first", "second", "third"):
        rig.box.kube.create("/api/v1/namespaces/default/pods", {"metadata": {"name": name}, "spec": spec})
        rig.await_pods(name, 1)
        taken += rig.nodes_of(name)
    assert set(taken[: len(preferred)]) == preferred


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: b"\xff\x00" + text.encode(),
        lambda text: text.replace(" ", "\N{NO-BREAK SPACE}").encode(),
    ],
    ids=["plain", "powershell", "stray bytes", "pasted"],
)
def test_xid_reads_a_log_however_it_was_saved(tmp_path, encode):
    log = tmp_path / "dmesg.txt"
    log.write_bytes(encode("NVRM: Xid (PCI:0000:8f:00): 48, DBE\nNVRM: Xid (PCI:0000:8f:00): 13, oops\n"))
    found = json.loads(pitstop("xid", log, "--json").stdout)
    assert (found["xids"], found["action"], "Xid 48" in found["reason"]) == ([13, 48], "reboot", True)
    assert "Action: reboot" in pitstop("xid", log).stdout


def test_xid_does_not_call_a_log_clean_that_it_cannot_read(tmp_path):
    (tmp_path / "kern.log.gz").write_bytes(gzip.compress(b"NVRM: Xid (PCI:0000:8f:00): 79, gone" * 9))
    for name, cause in (("kern.log.gz", "compressed"), ("absent", "cannot be read")):
        result = pitstop("xid", tmp_path / name, "--json")
        assert (result.exit_code, result.stdout, cause in result.stderr) == (2, "", True)


def test_the_example_snapshot_gives_a_plan():
    files = "--config", EXAMPLE, "--snapshot", EXAMPLE.parents[1] / "examples/snapshot.json"
    found = json.loads(pitstop("plan", *files, "--at", "2027-01-13T12:00Z", "--json").stdout)
    assert [(each["nodes"], each["workloads"]) for each in found["batches"]] == [
        (["gpu-0"], []),
        (["gpu-1"], ["Job/ml/train"]),
    ]
