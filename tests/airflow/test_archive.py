"""Where audit records are kept, and how little of them a search reads."""

import json
import shutil
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from benchmarks.records import batch_record
from pitstop.status import operations
from pitstop.status.audit_search import Query
from pitstop_sandbox.api.listener import Listener
from pitstop_sandbox.demo.airflow import connection
from tests.rig.bucket import Bucket
from tests.rig.commands import pitstop
from tests.rig.records import stored
from tests.rig.scenarios import PAIR

NOON = datetime(2027, 1, 11, 12, tzinfo=UTC)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW__PITSTOP__AUDIT_PATH", str(tmp_path))
    return tmp_path


def nodes_of(found):
    return [each.nodes[0].name for each in found]


def test_a_day_that_cannot_be_listed_is_named_and_hides_no_other(folder):
    records = stored(*(batch_record([f"gpu-{n}"], NOON - timedelta(days=n)) for n in range(2)))
    shutil.rmtree(folder / "sandbox/2027-01-11")
    assert nodes_of(operations.search(records, Query())) == ["gpu-1"]
    assert records.unreadable == [f"file://{folder}/sandbox/2027-01-11"]


def test_a_page_reads_only_the_days_that_it_shows(folder):
    records = stored(*(batch_record([f"gpu-{n}"], NOON - timedelta(hours=8 * n)) for n in range(12)))
    (folder / "sandbox/2027-01-08/cut-short.json").write_text('{"summary": "Maint')
    assert (nodes_of(operations.search(records, Query(), 3)), records.unreadable) == (
        ["gpu-0", "gpu-1", "gpu-2"],
        [],
    )
    assert (nodes_of(operations.search(records, Query(node="GPU-7"))), len(records.unreadable)) == (
        ["gpu-7"],
        1,
    )


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ({"node": "gpu-1"}, ["gpu-1"]),
        ({"node": "pu-1"}, ["gpu-10", "gpu-11"]),
        ({"node": "gpu-1", "user": "Ad"}, ["gpu-1"]),
        ({"node": "gpu", "user": "the schedule"}, ["gpu-11"]),
        ({"user": 'zoë "z"'}, ["gpu-10"]),
        ({"node": "gpu-1", "user": "zoë"}, []),
    ],
)
def test_a_whole_name_hides_newer_ones_of_which_it_is_a_part(folder, query, found):
    users = {"gpu-10": 'Zoë "Z"', "gpu-11": None, "gpu-1": "ada"}
    records = (
        batch_record([name], NOON - timedelta(n), user) for n, (name, user) in enumerate(users.items())
    )
    assert nodes_of(operations.search(stored(*records), Query(**query), 2)) == found


@pytest.mark.soak
def test_records_in_a_bucket_are_stored_and_found(rig, monkeypatch):
    bucket, route = Bucket(), connection(rig.load(PAIR).box)
    with closing(Listener("google", "storage", bucket.answer)) as storage:
        route["extra"]["gcs.endpoint"] = f"http://127.0.0.1:{storage.port}"
        monkeypatch.setenv("AIRFLOW_CONN_RECORDS", json.dumps(route))
        monkeypatch.setenv("AIRFLOW__PITSTOP__AUDIT_CONN_ID", "records")
        monkeypatch.setenv("AIRFLOW__PITSTOP__AUDIT_PATH", "gs://records/pitstop")
        runs = [rig.batch("gpu-0").finish(), rig.night().finish(), rig.patrol().finish()]
        assert ({run.state for run in runs}, len(bucket.objects)) == ({"success"}, 4), bucket.refused
        found = pitstop("audit", "--node", "gpu-1", "--format", "json")
    assert ([row["result"] for row in json.loads(found.stdout)], found.stderr) == (["done: maintained"], "")
