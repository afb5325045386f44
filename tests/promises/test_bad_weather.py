"""The work completes although the APIs misbehave, unless what they say is no."""

import itertools
import json

import pytest

from pitstop_sandbox.api.traffic import Reply
from pitstop_sandbox.demo.airflow import connection
from tests.rig import weather
from tests.rig.flows import FLOWS, advance, assert_safe, prepared, run_to_rest, story
from tests.rig.scenarios import NEVER, PAIR


def flows(in_ci):
    return [pytest.param(name, marks=() if name == in_ci else pytest.mark.soak) for name in FLOWS]


def complete(rig, flow, move=advance):
    flow.start(rig)
    run_to_rest(rig, move)
    assert flow.is_done(rig), story(rig)
    assert_safe(rig)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.soak)])
@pytest.mark.parametrize("name", flows(in_ci="unused_hosts"))
def test_one_call_in_five_fails_and_tokens_expire(rig, monkeypatch, name, seed):
    flow, moves = prepared(rig, name), itertools.count(1)
    tally = weather.storm(rig, monkeypatch, seed)
    rig.scheduler.patience = 400

    def move(run):
        if next(moves) % 10 == 3:
            rig.box.expire_tokens()
        return advance(run)

    complete(rig, flow, move)
    assert min(tally["kubernetes"], tally["google"]) > 0
    assert any(request.status == 401 for request in rig.box.requests)


@pytest.mark.parametrize("name", flows(in_ci="maintenance"))
def test_pages_are_empty_and_replies_hold_novelties(rig, monkeypatch, name):
    monkeypatch.setattr(
        "pitstop.clients.google.compute._MAX_GETS", 0
    )  # so that even these few VMs are listed
    flow = prepared(rig, name)
    weather.novelties(rig)
    tally = weather.empty_pages(rig)
    complete(rig, flow)
    assert min(tally["kubernetes"], tally["google"]) > 0


def refused(rig):
    return [request for request in rig.box.requests if request.status == 403]


def test_a_missing_rbac_permission_fails_at_once_and_is_named(rig, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_READER", json.dumps(rig.box.kubernetes_connection(read_only=True)))
    rig.load(PAIR, settings={"connections": {"kubernetes": "reader"}})
    run = rig.batch("gpu-0").finish()
    assert 'cannot create resource "configmaps"' in run.note("open_batch")
    assert (run.state, len(refused(rig))) == ("failed", 1)


def test_a_missing_iam_permission_fails_at_once_and_is_named(rig):
    rig.load(PAIR)
    rig.box.intercept(lambda request: "/instances" in request.path, status=403, times=None)
    run = rig.batch("gpu-0").finish()
    assert "compute.instances.get" in run.note("open_batch")
    assert (run.state, len(refused(rig))) == ("failed", 1)


def test_a_refused_impersonation_fails_at_once_and_is_named(rig, monkeypatch):
    google = connection(rig.box)
    google["extra"]["api_endpoints"]["iam"] = rig.box.google_tls_url
    monkeypatch.setenv("AIRFLOW_CONN_SANDBOX", json.dumps(google))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(rig.box.ca_file))
    rig.load(PAIR, settings={"connections": {"impersonation_chain": ["a@b.iam.gserviceaccount.com"]}})
    denial = Reply.of({"error": {"code": 403, "status": "PERMISSION_DENIED"}}, 403)
    rig.box.intercept(
        lambda request: request.path.endswith(":generateAccessToken"), rewrite=lambda *_: denial, times=None
    )
    run = rig.batch("gpu-0").through("open_batch")
    assert "iam.serviceAccounts.getAccessToken" in run.note("open_batch")
    assert (run.states["open_batch"], len(refused(rig))) == ("failed", 1)


def test_a_permission_that_is_withdrawn_fails_a_wait_and_the_work_is_seen_through_later(rig):
    rig.load({"name": "gpu"}, timing={"repair": NEVER})
    run = rig.report("gpu").until_waiting("await_spare_host")
    rig.box.intercept(lambda request: "/instances/" in request.path, status=403, times=None)
    assert "compute.instances.get" in run.finish().note("await_spare_host")
    assert (run.state, rig.cordoned()) == ("failed", {"gpu"})
    rig.box.clear_intercepts()
    rig.box.finish_repair("gpu")
    rig.patrol().finish()
    rig.assert_clean()
