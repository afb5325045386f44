"""Each page with 5,000 nodes. Its values are drawn as the console draws them, with no server between."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

import pitstop.web
from pitstop.clients.kubernetes import snapshot
from pitstop.config.settings import Settings
from pitstop.rules.planning.schedule import schedule
from pitstop.state.fault_history import FaultHistory
from pitstop.state.history import History
from pitstop.state.ledger import Ledger
from pitstop.status import jobs, nights, nodes, overview
from pitstop.status.actions import ACTIONS
from pitstop.status.nodes import NodeState
from pitstop.status.reading import Reading
from tests.rig.cluster_files import cluster_file, window
from tests.rig.fleets import large_snapshot
from tests.web.conftest import look_at

pytestmark = pytest.mark.soak


def test_each_page_stays_small_and_usable(browser, tmp_path):
    from pitstop.web.render import templates

    settings = Settings.model_validate(
        cluster_file(max_unavailable="5%", maintenance={"windows": window(opens_in=5)})
    )
    fleet, now = snapshot.load(large_snapshot(tmp_path, 5000), settings.policy.kinds), datetime.now(UTC)
    coming = schedule(fleet, Ledger(), settings.policy, now)
    found = Reading(
        settings, settings.policy, now, fleet, Ledger(), History(), FaultHistory(), coming, None, {}, []
    )
    job = next(iter(jobs.workloads(found).values()))
    views = {
        "overview": overview.overview(found),
        "plan": nights.page(found),
        "nodes": {"nodes": [nodes.row(found, each) for each in found.nodes], "repeat_offenders": []},
        "jobs": {"jobs": jobs.rows(found)},
        "node": nodes.page(found, fleet.nodes[min(job.nodes)]),
        "job": jobs.page(found, job),
    }
    page = browser.new_page()
    static = Path(pitstop.web.__file__).with_name("static")
    page.route("**/static/*", lambda route: route.fulfill(path=static / route.request.url.rpartition("/")[2]))
    about = {"name": "large", "timezone": "UTC", "read_at": now, "error": None, "gaps": [], "approvals": []}
    for name, view in views.items():
        cluster = about | {"view": view, "may": list(ACTIONS), "may_pause": True}
        values = {
            "cluster": cluster,
            "clusters": [cluster],
            "cluster_names": ["large"],
            "states": list(NodeState),
        }
        html = templates.get_template(f"{name}.html").render(
            values, page=name, asked={}, start=0, started=None
        )
        assert len(html) < 600_000, name
        page.route(
            f"**/{name}", lambda route, _, html=html: route.fulfill(body=html, content_type="text/html")
        )
        page.goto(f"http://127.0.0.1/{name}")
        look_at(page, f"large-{name}")
