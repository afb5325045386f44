"""The console's pages for TPUs, Slurm and a security bulletin."""

from pathlib import Path

import pytest

import pitstop.web
from pitstop.status import actions, nights, nodes, overview
from pitstop.status.nodes import NodeState
from tests.maintenance.test_mixed_fleet import SCENARIO
from tests.rig.scenarios import ALL_CAPACITY, CLEAR, PROTECTED, TPU, TPUS_IN_AUTO
from tests.rig.upgrades import BULLETIN
from tests.status.test_overview import context, read
from tests.web.conftest import look_at

pytestmark = pytest.mark.soak


def test_the_pages_fit_and_show_the_bulletin(rig, browser):
    from pitstop.web.render import templates

    first, *others = SCENARIO["workloads"]
    workloads = [first | {"annotations": PROTECTED}, *others]
    rig.load(**SCENARIO | {"notifications": [BULLETIN], "workloads": workloads})
    found, page = read(rig), browser.new_page()
    views = {
        "overview": overview.overview(found),
        "plan": nights.page(found),
        "node": nodes.page(found, found.fleet.nodes["tpu-a-0"]),
        "upgrades": {"versions": found.versions},
    }
    static = Path(pitstop.web.__file__).with_name("static")
    page.route("**/static/*", lambda route: route.fulfill(path=static / route.request.url.rpartition("/")[2]))
    about = {
        "name": "mixed",
        "timezone": "UTC",
        "read_at": found.at,
        "error": None,
        "gaps": [],
        "approvals": [],
    }
    for name, view in views.items():
        cluster = about | {
            "view": view,
            "may": list(actions.ACTIONS),
            "may_pause": True,
            "file_is_broken": False,
        }
        values = {
            "cluster": cluster,
            "clusters": [cluster],
            "cluster_names": ["mixed"],
            "states": list(NodeState),
        }
        html = templates.get_template(f"{name}.html").render(
            values, page=name, asked={}, start=0, started=None
        )
        page.route(
            f"**/{name}", lambda route, _, html=html: route.fulfill(body=html, content_type="text/html")
        )
        page.goto(f"http://127.0.0.1/{name}")
        look_at(page, f"mixed-{name}")
    assert BULLETIN["bulletinId"] in page.inner_text("#advisories-mixed")


def test_a_tpu_can_be_reported_from_its_page_but_not_rebooted(rig):
    rig.load(TPU | CLEAR, settings=TPUS_IN_AUTO, reservations=ALL_CAPACITY)
    found = read(rig)
    assert nodes.page(found, found.fleet.nodes["tpu-0"]).actions == ["hold", "report"]
    preview = actions.preview(context(rig), actions.ACTIONS["report"], "tpu-0", {"behavior": "SDC"})
    assert ("tpu-1" in preview.would, preview.refusal, rig.writes()) == (True, "", [])
