"""The Fleet page, a form and an approval, in headless Chromium.

PITSTOP_SCREENSHOTS names a folder for pictures.
"""

import json
import os
import shutil

import pytest
import requests
import yaml
from playwright.sync_api import expect, sync_playwright

from benchmarks import big_fleet
from pitstop.clients.kubernetes import objects
from pitstop.config import files
from pitstop.model.fleet import Fleet
from pitstop.runtime import inventory
from pitstop.runtime.cache import SharedRead
from pitstop.status import overview
from pitstop_sandbox.demo.airflow import USER, Airflow, connection
from pitstop_sandbox.processes import free_port
from tests.conftest import ROOT
from tests.rig.cluster_files import cluster_file, window
from tests.rig.real import BATCH, Real
from tests.rig.scenarios import CLEAR, DAY, FAR, NEVER, PROTECTED, RACK

pytestmark = [pytest.mark.soak, pytest.mark.airflow]
OFFLINE = [
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
NODES = [
    {"name": "train", "count": 4, "pool": "training", "maintenance": {"starts_in": 9 * DAY}},
    {"name": "eval", "pool": "training"},
    {"name": "spare", "count": 3, "pool": "training"} | CLEAR,
    {"name": "idle", "pool": "serving"} | FAR,
    RACK | CLEAR | {"count": 6, "pool": "nvl72"},
]
JOBS = [
    {"name": "pretrain", "nodes": [f"train-{n}" for n in range(4)]},
    {"name": "final-eval", "nodes": ["eval"], "annotations": PROTECTED},
]


def open_page(playwright):
    chromium = shutil.which("chromium") or pytest.fail("This test needs `chromium` on the PATH")
    browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
    return browser.new_page(viewport={"width": 1400, "height": 860})


def picture(page, name):
    if folder := os.environ.get("PITSTOP_SCREENSHOTS"):
        page.wait_for_timeout(1000)
        page.screenshot(path=f"{folder}/{name}.png")


def test_a_person_goes_from_the_fleet_page_to_a_form_an_approval_and_the_audit_trail(rig, tmp_path):
    rig.load(*NODES, workloads=JOBS, timing={"repair": NEVER})
    rig.box.inject_fault("spare-0", xid=9999)
    rig.box.inject_fault("rack-2", condition="GpuSdc", cured_by="report")
    nowhere = connection(rig.box)
    nowhere["extra"]["api_endpoints"]["container"] = f"http://127.0.0.1:{free_port()}"
    with Airflow(tmp_path / "airflow", ROOT) as airflow, sync_playwright() as playwright:
        real = Real(airflow, None)
        real.configure(
            modes={"maintenance": "approve"},
            faults={"conditions": {"GpuSdc": "report"}},
            maintenance={"windows": window(opens_in=9)},
        )
        real.rest = airflow.start({"sandbox": connection(rig.box), "nowhere": nowhere})
        assert [
            requests.get(f"{airflow.url}/pitstop/{path}", timeout=60).status_code for path in ("", "audit")
        ] == [401, 401]
        real.until("the report", lambda: rig.box.cloud.reported, patience=300)

        page = open_page(playwright)
        page.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)
        page.goto(airflow.url)
        page.fill("input[name=username]", USER)
        page.fill("input[name=password]", airflow.password)
        page.click("button[type=submit]")
        page.get_by_role("link", name="Fleet").click()
        fleet = page.frame_locator("iframe")
        expect(fleet.locator("#sandbox")).to_contain_text("spare-0: quarantined")
        expect(fleet.locator("#sandbox")).to_contain_text("rack-2: in repair")

        fleet.get_by_role("link", name="idle: maintenance booked").click()
        page.get_by_test_id("trigger-dag-button").click()
        page.fill("#element_nodes", "idle")
        page.fill("#element_reason", "<b>Before the launch</b>")
        for switch in ("dry_run", "override_window"):
            page.locator(f"label:has(input[name=element_{switch}])").click()
        picture(page, "form")
        page.get_by_test_id("trigger-dag-submit").click()
        (run,) = real.until("the run", lambda: real.rest.runs(BATCH))
        real.reach(run, "request_approval", "awaiting_input")

        page.goto(f"{airflow.url}/plugin/fleet")
        expect(fleet.get_by_role("link", name="maintenance of 1 node").first).to_be_visible()
        picture(page, "fleet")
        fleet.locator(f'a[href*="{BATCH}"][href$="required_actions"]').click()
        expect(page.get_by_text("<b>Before the launch</b>").first).to_be_visible()
        picture(page, "approval")
        page.get_by_role("button", name="Approve").click()
        assert real.record(run)["summary"] == "Maintained idle"

        far = cluster_file(name="unreachable", connections={"google": "nowhere"})
        (airflow.clusters / "unreachable.yaml").write_text(yaml.safe_dump(far))
        page.emulate_media(color_scheme="dark")
        page.goto(f"{airflow.url}/plugin/fleet")
        expect(fleet.locator("#unreachable")).to_contain_text("could not be read")
        expect(fleet.locator("body")).to_have_css("background-color", "rgb(12, 17, 28)")
        picture(page, "fleet-dark")
        fleet.get_by_role("link", name="Audit").click()
        picture(page, "audit")
        fleet.get_by_label("Node").fill("idle")
        fleet.get_by_role("button", name="Search").click()
        expect(fleet.locator("table")).to_contain_text("<b>Before the launch</b>")
        rows = json.loads(page.request.get(f"{airflow.url}/pitstop/audit?node=idle&export=json").text())
        assert [row["approval"] for row in rows] == [f"approved by {USER}"]


def test_the_fleet_page_stays_usable_with_5000_nodes(rig, monkeypatch):
    from pitstop.airflow.contexts import context_outside_runs
    from pitstop.web.app import templates

    rig.load()
    nodes = map(objects.node, map(big_fleet.node, range(5000), big_fleet.deadlines(5000)))
    monkeypatch.setattr(inventory, "read_all", lambda *_: Fleet({node.name: node for node in nodes}))
    file = files.load(rig.file)
    reading = SharedRead(overview.read(context_outside_runs(file, "a test")))
    clusters = [{"settings": file.settings, "reading": reading, "approvals": []}]
    html = templates.get_template("fleet.html").render(clusters=clusters, now=rig.now())
    assert len(html) < 2_000_000
    with sync_playwright() as playwright:
        page = open_page(playwright)
        page.set_content(html)
        assert page.evaluate("document.body.scrollHeight") < 2 * 860
        picture(page, "large")
        page.get_by_text("pool-4").click()
        expect(page.get_by_role("link", name="gpu-04999")).to_be_visible()
