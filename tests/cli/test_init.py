"""`pitstop init`."""

from tests.conftest import ROOT
from tests.rig.commands import pitstop


def test_init_writes_a_project_and_keeps_what_a_person_has_changed(tmp_path):
    assert pitstop("init", tmp_path).exit_code == 0
    assert pitstop("check", tmp_path / "include/clusters/example.yaml").exit_code == 0
    (tmp_path / "include/clusters/example.yaml").rename(tmp_path / "include/clusters/mine.yaml")
    for name in ("include/rbac/operator.yaml", "dags/gke_patrol.py"):
        (tmp_path / name).write_text("edited")
    pitstop("init", tmp_path)
    assert [path.name for path in (tmp_path / "include/clusters").iterdir()] == ["mine.yaml"]
    assert (tmp_path / "include/rbac/operator.yaml").read_text() == "edited"
    assert (tmp_path / "dags/gke_patrol.py").read_text() == (ROOT / "dags/gke_patrol.py").read_text()
    assert pitstop("init", tmp_path / "dags/gke_patrol.py").exit_code == 2
