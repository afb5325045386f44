from pathlib import Path

import pytest

RELEASE = Path(__file__).with_name("release-0.1.0")  # as its `pitstop init` wrote them; never edit these


@pytest.fixture(scope="session")
def released_dags():
    from airflow.dag_processing.dagbag import DagBag

    bag = DagBag(RELEASE / "dags")
    assert bag.import_errors == {}
    return bag.dags


@pytest.fixture
def old_rig(rig, released_dags):
    rig.scheduler.dags = released_dags
    return rig
