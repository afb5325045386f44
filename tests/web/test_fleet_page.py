"""The Fleet page, drawn from a cluster on which much is going on. tests/soak opens it in a browser."""

from datetime import timedelta
from functools import partial

from pitstop.airflow.contexts import context_outside_runs
from pitstop.config import files
from pitstop.runtime import cache
from pitstop.status import overview
from tests.rig.scenarios import CLEAR, NEVER


def test_it_shows_each_run_under_way_and_keeps_the_last_reading_through_an_outage(rig):
    from pitstop.web.app import templates

    rig.load({"name": "due"}, {"name": "faulty"} | CLEAR, timing={"repair": NEVER})
    runs = [rig.batch("due").through("cordon_nodes"), rig.report("faulty").through("report_host")]
    file = files.load(rig.file)

    def page(read):
        reading = cache.in_background("a page", timedelta(), read)
        reading.wait(60)
        reading.expires = 0
        clusters = [{"settings": file.settings, "reading": reading, "approvals": []}]
        return templates.get_template("fleet.html").render(clusters=clusters, now=rig.now())

    def outage():
        raise OSError("no route to the cluster")

    fresh, stale = page(partial(overview.read, context_outside_runs(file, "a test"))), page(outage)
    assert all(f"runs/{run.run_id}" in text for run in runs for text in (fresh, stale))
    assert ["no route to the cluster" in text for text in (fresh, stale)] == [False, True]
