"""Logs and snapshots as people really save them."""

import csv
import gzip
import io
import json
import lzma
import random
import tracemalloc
from datetime import UTC, datetime, timedelta
from importlib import metadata

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from pitstop.clients.kernel_logs import KernelLog
from pitstop.clients.kubernetes import snapshot
from pitstop.config.textfile import CHUNK_BYTES, json_values
from pitstop.model.errors import InputError
from pitstop.model.workload_kinds import KNOWN
from pitstop.rules.faults.xid import judge_log
from tests.conftest import ROOT
from tests.rig.commands import pitstop

EXAMPLE = ROOT / "include/clusters/example.yaml"
BOOT = "[    0.000000] Linux version 6.12.55+ (builder@example.test)"
XID = "[ 4242.000042] NVRM: Xid (PCI:0000:8f:00): 48, pid=1, An uncorrectable double bit error"
NODE = {"kind": "Node", "metadata": {"name": "gpu"}}
AGENT = {
    "kind": "Pod",
    "metadata": {
        "name": "agent",
        "namespace": "kube-system",
        "ownerReferences": [{"kind": "DaemonSet", "name": "agent", "controller": True}],
    },
}


def entries(lines, vm=lambda n: "1"):
    """Newest first, as Cloud Logging lists them."""
    return [
        {
            "insertId": str(n),
            "resource": {"labels": {"instance_id": vm(n)}},
            "textPayload": f"{line}\\r\\n",
            "timestamp": f"2027-01-01T00:00:0{n}.123456789Z",
        }
        for n, line in enumerate(lines)
    ][::-1]


def structured(lines, key):
    return [
        {"insertId": each["insertId"], "jsonPayload": {key: line}, "timestamp": each["timestamp"]}
        for each, line in zip(entries(lines), lines[::-1], strict=True)
    ]


def as_csv(lines, column="textPayload", delimiter=","):
    text = io.StringIO()
    rows = [
        ("insertId", column, "timestamp"),
        *((each["insertId"], each["textPayload"], each["timestamp"]) for each in entries(lines)),
    ]
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


SAVED = {
    "Compute's reply": lambda lines: json.dumps(
        {"kind": "compute#serialPortOutput", "contents": "\r\n".join(lines)}
    ),
    "Compute's reply as YAML": lambda lines: yaml.safe_dump({"contents": "\r\n".join(lines), "next": "1"}),
    "gcloud's JSON": lambda lines: json.dumps(entries(lines), indent=2),
    "gcloud's YAML": lambda lines: yaml.safe_dump_all(entries(lines), explicit_start=True),
    "Logging's reply": lambda lines: json.dumps({"entries": entries(lines)}),
    "a sink's lines": lambda lines: "\n".join(map(json.dumps, entries(lines)[::-1])),
    "the console's CSV": as_csv,
    "a spreadsheet's CSV": lambda lines: as_csv(lines, delimiter=";"),
    "CSV with spaces": lambda lines: "\n".join(
        ["timestamp, textPayload", *(f'{x["timestamp"]}, "{x["textPayload"]}"' for x in entries(lines))]
    ),
    "jsonPayload": lambda lines: json.dumps(structured(lines, "message")),
    "jsonPayload from the journal": lambda lines: yaml.safe_dump_all(structured(lines, "MESSAGE")),
    "jsonPayload as CSV": lambda lines: as_csv(lines, "jsonPayload.message"),
    "a reply with systemd's colours": lambda lines: json.dumps(
        {"contents": "\r\n".join(['[\x1b[0;32m  OK  \x1b[0m] Started "C:\\".'] * 2000 + lines)}
    ),
    "an export that begins with other logs": lambda lines: json.dumps(
        [{"insertId": "audit", "protoPayload": {"request": "x" * CHUNK_BYTES}}, *entries(lines)]
    ),
    "a sink's lines, among others": lambda lines: "\n".join(
        map(json.dumps, [{"insertId": "other", "jsonPayload": {"entries": 3}}, *entries(lines)[::-1]])
    ),
}


def xid(data):
    return pitstop("xid", "-", "--json", stdin=data)


def plan(text):
    return pitstop("plan", "--config", EXAMPLE, "--snapshot", "-", "--json", stdin=text)


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(("lines", "action"), [([BOOT, XID, BOOT], "none"), ([BOOT, BOOT, XID], "reboot")])
def test_an_exported_log_reads_as_the_plain_one(saved, lines, action):
    plain = json.loads(xid("\n".join(lines)).stdout)
    assert (json.loads(xid(SAVED[saved](lines)).stdout), plain["action"]) == (plain, action)


@pytest.mark.parametrize(
    "data",
    [
        random.Random(1).randbytes(5000),
        json.dumps(entries([XID, BOOT], vm=str)),
        json.dumps(entries([XID, BOOT]))[:-30],
        gzip.compress(f"{BOOT}\n{XID}\n".encode(), mtime=0),
        lzma.compress(f"{BOOT}\n{XID}\n".encode() * 9),
    ],
    ids=["random bytes", "two VMs", "cut short", "gzip", "xz"],
)
def test_a_log_that_can_support_no_verdict_is_refused(data):
    assert (xid(data).exit_code, xid(data).stdout) == (2, "")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "\n",
        "[]",
        "dmesg: read kernel buffer failed: Operation not permitted\n",
        "$ journalctl -k | grep NVRM\n-- No entries --\n",
        "I0111 22:00:01.000001 1 health.go:159] nvidia: Skipping event Xid=13\n",
        json.dumps([{"insertId": "1", "protoPayload": {"methodName": "compute.instances.hostError"}}]),
        "timestamp,insertId,textPayload\n",
    ],
)
def test_what_is_no_kernel_log_gets_no_all_clear(text):
    assert (xid(text).exit_code, xid(text).stdout) == (2, "")


def test_a_device_plugins_log_can_show_a_fault():
    text = "E0111 22:00:01.000001 1 health.go:159] XidCriticalError: Xid=79 on Device=GPU-1\n"
    assert json.loads(xid(text).stdout)["action"] == "maintenance"


LOADED = "[    9.000001] NVRM: loading NVIDIA UNIX x86_64 Kernel Module  570.86  Tue Mar 28 18:02:59 UTC 2023"
STAMPED = {
    "dmesg": lambda at, line: line,
    "dmesg in colour": lambda at, line: "\x1b[32m" + line.replace("NVRM: ", "\x1b[33mNVRM: \x1b[0m"),
    "dmesg -T": lambda at, line: f"[{at:%a %b %e %T %Y}] {line[15:]}",
    "dmesg --time-format iso": lambda at, line: f"{at:%FT%T},000000+00:00 {line[15:]}",
    "kmsg": lambda at, line: f"6,1,{round(float(line[1:13]) * 1e6)},-;{line[15:]}",
    "journalctl": lambda at, line: f"{at:%b %d %T} gpu-7 kernel: {line[15:]}",
    "journalctl -o short-iso": lambda at, line: f"{at:%FT%T}+0100 gpu-7 kernel: {line[15:]}",
    "syslog": lambda at, line: f"{at:%b %e %T} gpu-7 kernel: {line}",
    "gcloud's values": lambda at, line: f"{at:%FT%T}.123456789Z\t{line}\\r\\n",
}


def stamped(form, lines):
    """An hour apart, across New Year."""
    start = datetime(2026, 12, 31, 22, tzinfo=UTC)
    return [STAMPED[form](start + timedelta(hours=n), line) for n, line in enumerate(lines)]


@pytest.mark.parametrize("form", STAMPED)
@pytest.mark.parametrize(
    ("lines", "action"),
    [
        ([BOOT, LOADED, XID], "reboot"),
        ([LOADED, XID, BOOT, LOADED], "none"),
        ([BOOT, LOADED, XID, BOOT, LOADED, XID], "report"),
    ],
)
def test_text_is_read_in_the_order_of_its_timestamps(form, lines, action):
    text = stamped(form, lines)
    assert [json.loads(xid("\n".join(each)).stdout)["action"] for each in (text, text[::-1])] == [action] * 2


ROTATED = stamped("syslog", [BOOT, LOADED, LOADED, LOADED, XID])


@pytest.mark.parametrize(
    "lines",
    [
        [XID, BOOT],
        [XID[15:], BOOT[15:]],
        ROTATED[3:] + ROTATED[:3],
        [f"Nov 11 22:00:01 gpu-7 kernel: {BOOT}", f"Feb 11 22:00:01 gpu-7 kernel: {XID}"],
        [f"Jan 11 22:00:01 gpu-7 kernel: {XID}", f"Jan 11 23:00:01 gpu-8 kernel: {BOOT}"],
        [json.dumps([each | {"timestamp": "2027-01-01T00:00:00Z"} for each in entries([BOOT, XID])])],
        [BOOT, LOADED, XID, "$ cat /proc/version", BOOT[15:]],
    ],
    ids=["uptimes", "no times", "rotated files", "no year", "two hosts", "one time", "no boot"],
)
def test_a_fault_that_may_be_of_the_last_boot_gets_no_all_clear(lines):
    result = xid("\n".join(lines))
    assert (result.exit_code, result.stdout) == (2, "") or json.loads(result.stdout)["action"] == "reboot"


@pytest.mark.parametrize(
    ("line", "action"),
    [
        ("nvidia-nvswitch1: SXid (PCI:0000:07:00.0): 20034, Fatal, Link 4 LTSSM Fault Up", "reboot"),
        ("nvidia-nvswitch1: SXid (PCI:0000:07:00.0): 12028, Non-fatal, Link 32 egress error", "none"),
        ("NVRM: GPU 0000:04:00.0: RmInitAdapter failed! (0x62:0x40:2404)", "review"),
        ("NVRM: Assertion failed: GPU lost from the bus [NV_ERR_GPU_IS_LOST] (0x0000000F)", "reboot"),
        ("nvidia-uvm: uvm encountered global fatal error 0x60, requiring os reboot to recover.", "reboot"),
    ],
)
def test_a_failure_with_no_xid_is_no_all_clear(line, action):
    verdict = json.loads(xid(line).stdout)
    assert (verdict["xids"], verdict["action"]) == ([], action)


def test_a_snapshot_without_any_pod_comes_with_a_warning():
    found = [json.loads(plan(json.dumps({"items": items})).stdout) for items in ([NODE], [NODE, AGENT])]
    assert [len(each["warnings"]) for each in found] == [1, 0]


def test_kubectls_warnings_before_a_snapshot_change_nothing():
    text = json.dumps({"items": [NODE, AGENT]})
    warned = (
        "Warning: v1 Endpoints is deprecated\nW0101 00:00:00.000000 1 gcp.go:119] WARNING: a plugin\n" + text
    )
    assert (plan(warned).exit_code, plan(warned).stdout) == (0, plan(text).stdout)


RESAVED = {
    "a mark": lambda text: text.encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "Latin-1": lambda text: text.encode("latin-1"),
}


@pytest.mark.parametrize("saved", RESAVED)
def test_the_encoding_of_a_snapshot_or_a_log_changes_nothing(saved):
    items = json.dumps({"items": [NODE, AGENT | {"note": "café"}]}, indent=2, ensure_ascii=False)
    text = f"Warning: v1 Endpoints is deprecated\n{items}"
    assert json.loads(plan(RESAVED[saved](text)).stdout) == json.loads(plan(items).stdout)
    for log in (f"{BOOT}\ncafé\n{XID}", SAVED["gcloud's JSON"]([BOOT, XID])):
        assert json.loads(xid(RESAVED[saved](log)).stdout) == json.loads(xid(log).stdout)


@pytest.mark.parametrize("level", ["[", '{"a":', '{"":'])
@pytest.mark.parametrize("start", ['{"items": [', '{"other": '])
def test_endless_nesting_is_refused_in_little_memory(tmp_path, start, level):
    (path := tmp_path / "saved").write_text(start + level * 1_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError):
            snapshot.load(path, KNOWN)
        assert tracemalloc.get_traced_memory()[1] < 100 * 1024**2
    finally:
        tracemalloc.stop()


def test_a_file_past_the_limit_is_refused_by_its_size(tmp_path):
    with (path := tmp_path / "saved").open("w") as file:
        file.write(json.dumps({"items": [NODE]}) + " " * CHUNK_BYTES)
        file.truncate(snapshot.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit"):
        snapshot.load(path, KNOWN)


def test_a_snapshot_in_yaml_is_refused_as_such():
    result = plan(yaml.safe_dump({"apiVersion": "v1", "items": [NODE]}))
    assert (result.exit_code, "YAML" in result.stderr) == (2, True)


def test_brackets_in_strings_are_no_nesting_however_many_items_have_them():
    pods = [AGENT | {"spec": {"containers": [{"args": ["{["]}]}}] * 3000
    assert plan(json.dumps({"items": [NODE, *pods]})).exit_code == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("filler", ["é" * 99 + "\n", "é" * 100], ids=["lines", "one line"])
@pytest.mark.parametrize("shift", [0, 30, 60])
def test_an_xid_is_found_wherever_the_stream_is_cut(encoding, filler, shift):
    before = (filler * 2000)[: 3 * CHUNK_BYTES // 2 - shift]
    assert json.loads(xid(f"{before} {XID} {filler * 2000}".encode(encoding)).stdout)["xids"] == [48]


@pytest.mark.parametrize("kept", [0, 1, 2])
def test_a_code_that_the_stream_cuts_is_not_read_as_another(tmp_path, kept):
    filler = "x" * (2 * CHUNK_BYTES - XID.index("48") - kept - 1)
    (path := tmp_path / "saved").write_text(f"{filler} {XID}")
    assert judge_log(KernelLog(path).lines()) == judge_log([XID])


@pytest.mark.parametrize("kept", [20, 29, 30])
def test_a_harmless_line_that_the_stream_cuts_is_no_error(kept):
    harmless = "NVRM: Xid (PCI:0000:8f:00): 13, Graphics Exception"
    assert json.loads(xid(f"{'x' * (2 * CHUNK_BYTES - kept - 1)} {harmless}").stdout)["action"] == "none"


@given(st.lists(st.text('[]{}"\\a')), st.integers(1, 5))
def test_no_text_in_a_string_counts_as_nesting_wherever_it_is_cut(strings, size):
    text = json.dumps([*strings, "[" * 1001])
    pieces = [text[at : at + size] for at in range(0, len(text), size)]
    assert list(json_values(pieces, "item"))[:-1] == strings


@pytest.mark.parametrize(
    ("start", "piece", "end", "read"),
    [
        ("", "x" * 1000, f" {XID}", lambda path: judge_log(KernelLog(path).lines()).xids == [48]),
        (
            '{"items": [',
            json.dumps(AGENT | {"filler": "x" * 1000}) + ",",
            json.dumps(NODE) + "]}",
            lambda path: list(snapshot.load(path, KNOWN).nodes) == ["gpu"],
        ),
    ],
    ids=["kernel log", "snapshot"],
)
def test_a_large_file_is_never_held_whole(tmp_path, start, piece, end, read):
    (path := tmp_path / "saved").write_text(start + piece * 8000 + end)
    tracemalloc.start()
    try:
        assert read(path)
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


def test_the_version():
    assert pitstop("--version").stdout.split() == ["pitstop", metadata.version("pitstop")]
