"""Alerts through Airflow's notifiers, to receivers on loopback."""

import email
import email.policy
import json
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller
from airflow.sdk.observability import stats

from pitstop.airflow import notify
from pitstop_sandbox.api.listener import Listener
from pitstop_sandbox.api.traffic import Reply
from pitstop_sandbox.processes import free_port
from tests.rig.cluster_files import window
from tests.rig.faults import GPU, incident
from tests.rig.scenarios import PAIR, PROTECTED, TRAIN

CHANNELS = [
    {"type": "webhook", "connection": "hook"},
    {"type": "slack", "connection": "slack"},
    {"type": "email", "connection": "mail", "to": "on-call@example.test", "only": ["NodeQuarantined"]},
]


@pytest.fixture
def inbox(monkeypatch):
    found = SimpleNamespace(hook=[], slack=[], mail=[], answer=lambda: Reply(200, b"ok", "text/plain"))

    def receive(request):
        getattr(found, request.path.strip("/")).append(request.body)
        return found.answer()

    async def handle_data(server, session, envelope):
        found.mail.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    smtp = Controller(
        SimpleNamespace(handle_DATA=handle_data),
        hostname="127.0.0.1",
        port=free_port(),
        server_hostname="localhost",
    )
    smtp.start()
    with closing(Listener("google", "receiver", receive)) as http:
        plain = {"disable_ssl": True, "disable_tls": True, "from_email": "pitstop@example.test"}
        connections = {
            "HOOK": {"conn_type": "http", "host": f"http://127.0.0.1:{http.port}/hook"},
            "SLACK": {"conn_type": "slackwebhook", "password": f"http://127.0.0.1:{http.port}/slack"},
            "MAIL": {"conn_type": "smtp", "host": "127.0.0.1", "port": smtp.port, "extra": plain},
        }
        for name, connection in connections.items():
            monkeypatch.setenv(f"AIRFLOW_CONN_{name}", json.dumps(connection))
        monkeypatch.setattr("socket.getfqdn", lambda *_: "localhost")  # smtplib would ask DNS
        yield found
    smtp.stop()


def test_an_alert_reaches_each_channel_once_as_text_with_a_link_and_a_next_step(rig, inbox):
    text = "<!channel> <b>{{ 7*7 }}"
    rig.load(
        GPU | {"provisioning": "STANDARD"},
        settings={"alerts": CHANNELS, "faults": {"conditions": {text: "review"}}},
    )
    run = incident(rig, condition=text).finish()
    rig.patrol()
    (hook,), (slack,), (mail,) = inbox.hook, inbox.slack, inbox.mail
    assert (hook["reason"], hook["url"].endswith(f"/dags/{run.dag_id}/runs/{run.run_id}")) == (
        "NodeQuarantined",
        True,
    )
    assert (text in hook["message"], "gke_recover_node" in hook["message"]) == (True, True)
    assert ("<!channel>" not in slack["text"], slack["blocks"][1]["text"]["type"]) == (True, "plain_text")
    body = mail.get_body().get_content()
    assert ("&lt;b&gt;{{ 7*7 }}" in body, hook["url"] in body, mail["To"]) == (
        True,
        True,
        "on-call@example.test",
    )


def test_a_night_asks_for_approval_warns_of_deadlines_and_reports(rig, inbox, monkeypatch):
    counted = []
    monkeypatch.setattr(stats, "incr", lambda name, **_: counted.append(name))
    settings = {
        "alerts": CHANNELS,
        "mode": "approve",
        "maintenance": {"windows": window(opens_in=-0.5), "approval_lead": "0s"},
    }
    rig.load(PAIR, {"name": "idle"}, workloads=[TRAIN | {"annotations": PROTECTED}], settings=settings)
    run = rig.scheduler.start("gke_nightly_maintenance__sandbox", scheduled=True).until_waiting(
        "request_approval"
    )
    run.answer("Approve").finish()
    assert [each["reason"] for each in inbox.hook] == ["DeadlineAtRisk", "ApprovalNeeded", "MorningReport"]
    assert ("Maintained 1 of 1 node" in inbox.hook[-1]["message"], inbox.mail) == (True, [])
    assert (counted.count("pitstop.nodes.maintained"), counted.count("pitstop.alerts")) == (1, 3)


@pytest.mark.parametrize("trouble", ["refuses", "hangs"])
def test_a_receiver_that_fails_never_fails_the_work(rig, inbox, monkeypatch, trouble):
    released = threading.Event()
    monkeypatch.setattr(notify, "PATIENCE", 0.5)
    inbox.answer = lambda: (trouble == "hangs" and released.wait(60), Reply(500, b"no"))[1]
    rig.load(
        PAIR, settings={"mode": "approve", "alerts": [*CHANNELS, {"type": "slack", "connection": "absent"}]}
    )
    run = rig.batch("gpu-0").until_waiting("request_approval").answer("Approve").finish()
    released.set()
    assert (run.state, rig.box.maintained()) == ("success", {"gpu-0"})
