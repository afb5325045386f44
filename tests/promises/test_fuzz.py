"""Our own parsers either read their input or say what is wrong with it. They never crash."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from benchmarks import big_fleet
from pitstop.clients.kubernetes import objects, snapshot
from pitstop.config import files
from pitstop.model import gke, versions
from pitstop.model.errors import InputError
from pitstop.model.text import parse_duration, parse_time
from pitstop.model.workload_kinds import KNOWN
from pitstop.rules.faults.xid import judge_log
from tests.rig import fleets
from tests.rig.cluster_files import EVERY_DAY, cluster_file

REUSING_FIXTURES = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
NUMBERS = st.sampled_from(
    ["0", "1", "07", "24", "60", "79", "٣", "²", "-1", "1.5", "1e9", "9" * 11, "9" * 5000]
)
ODD = st.sampled_from(["", " ", "\n", "\0", "é", "null", "{}", "[]", "true"]) | NUMBERS
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | ODD,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(ODD, inner, max_size=2),
    max_leaves=3,
)


def pieces(*words):
    """Text from the pieces of a grammar gets further into its parser than any text would."""
    return st.lists(st.sampled_from(words) | ODD, max_size=8).map("".join)


def spoiled(data, value):
    """A copy with one part, at any depth, replaced or removed."""
    if not value or not isinstance(value, dict | list) or data.draw(st.integers(0, 9)) == 9:
        return data.draw(JSON)
    key = data.draw(st.sampled_from(sorted(value) if isinstance(value, dict) else range(len(value))))
    copy = value.copy()
    copy[key] = spoiled(data, value[key])
    if data.draw(st.integers(0, 9)) == 9:
        del copy[key]
    return copy


@given(pieces(*"wdhms.:+-TZ", "2027-01-15", "0001-01-01", "9999-12-31", "22:00", "+23:59"))
def test_durations_and_times(text):
    for parse in (parse_duration, parse_time):
        try:
            result = parse(text)
        except ValueError as error:
            result = str(error)
        assert isinstance(result, timedelta | datetime) or repr(text) in result


@given(pieces("v", ".", "-gke.", "1.35", "1.35.6-gke.1300000", "+"))
def test_versions(text):
    if version := versions.Version.parse(text):
        assert versions.Version.parse(str(version)) == version
    else:
        with pytest.raises(InputError):
            versions.Version.of(text)


@given(st.lists(pieces("NVRM: Xid ", "(PCI:0000:04:00)", ": ", ", ", "[", "]", "Linux version ", "pid=")))
def test_xid_lines_never_hide_a_fault_that_follows(lines):
    assert judge_log(lines).action in {"none", "reboot", "maintenance", "report", "review"}
    verdict = judge_log([*lines, "NVRM: Xid (PCI:0000:04:00): 48, pid=1, An uncorrectable error"])
    assert (48 in verdict.xids, verdict.action != "none") == (True, True)


CLOCKS = st.builds("{:02}:{:02}".format, st.integers(0, 24), st.sampled_from([0, 30])) | pieces(
    ":", "22", "pm"
)
WINDOWS = st.fixed_dictionaries(
    {"days": st.lists(st.sampled_from(EVERY_DAY), min_size=1, max_size=3), "start": CLOCKS, "end": CLOCKS}
)


def assert_read_or_refused(path, contents):
    path.write_text(yaml.safe_dump(contents))
    try:
        policy = files.load(path).settings.policy
    except InputError as error:
        policy, message = None, str(error)
    if policy is None:
        assert message.startswith(f"{path}:")
    else:
        window = policy.calendar.window_at(now := datetime(2027, 3, 13, tzinfo=UTC))
        assert max(window.start, now) < window.end


@REUSING_FIXTURES
@given(st.lists(WINDOWS, min_size=1, max_size=2))
def test_windows(tmp_path, windows):
    rules = {"timezone": "America/Chicago", "windows": windows}
    assert_read_or_refused(tmp_path / "file.yaml", cluster_file(maintenance=rules))


@REUSING_FIXTURES
@given(st.data())
def test_cluster_files(tmp_path, data):
    whole = cluster_file(
        maintenance={"blackouts": [{"from": "2027-03-01", "to": "2027-03-02"}], "horizon": "3d"},
        upgrades={
            "freezes": ["2027-01-01"],
            "holds": [{"labels": {"a": "b"}}],
            "bad_versions": ["1.2.3-gke.4"],
        },
        workloads={"kinds": {"MPIJob.kubeflow.org": "spec.suspend"}},
        faults={"conditions": {"A": "reboot"}, "breaker": {"max_new": "2%"}},
        alerts=[{"type": "slack", "connection": "slack"}],
    )
    assert_read_or_refused(tmp_path / "file.yaml", spoiled(data, whole))


DUE = fleets.MONDAY_NIGHT + timedelta(days=1)


@REUSING_FIXTURES
@given(st.data())
def test_snapshots(tmp_path, data):
    node, pod, job = big_fleet.node(4, DUE), list(big_fleet.pods(5))[16], next(big_fleet.jobs(8))
    node["metadata"]["labels"] = dict(list(node["metadata"]["labels"].items())[-3:])
    items = [{"kind": kind} | each for kind, each in (("Node", node), ("Pod", pod), ("Job", job))]
    (path := tmp_path / "snapshot.json").write_text(json.dumps({"items": spoiled(data, items)}))
    try:
        fleet = snapshot.load(path, KNOWN)
    except InputError as error:
        fleet, message = None, str(error)
    assert json.dumps(fleets.plan(fleet).to_json()) if fleet else message.startswith(f"{path}:")


KEYS = [
    *(
        value
        for name, value in vars(gke).items()
        if name.isupper() and isinstance(value, str) and "/" in value
    ),
    *fleets.ANNOTATIONS,
]
METADATA = st.dictionaries(st.sampled_from(sorted(KEYS)), ODD | JSON.map(json.dumps), max_size=3)


@given(METADATA, METADATA)
def test_one_nodes_labels_and_annotations_never_stop_the_others(labels, annotations):
    raw = big_fleet.node(0, DUE)
    raw["metadata"]["labels"] |= {key: value[:63] for key, value in labels.items()}
    raw["metadata"]["annotations"] = annotations
    plan = fleets.plan(fleets.fleet(objects.node(raw), fleets.node("good", 1)))
    taken = [name for batch in fleets.taken(plan) for name in batch]
    assert "good" in taken
    assert "gpu-00000" in taken or plan.skipped["gpu-00000"]
