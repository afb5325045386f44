"""`pitstop init`, in a new folder and on a project that an earlier release wrote."""

from tests.conftest import ROOT
from tests.rig.commands import pitstop


def contents(folder, pattern="*"):
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob(pattern) if path.is_file()
    }


def write_older_project(folder):
    """Each of its files differs from today's, and it lacks one DAG."""
    pitstop("init", folder)
    (folder / "dags/gke_watchdog.py").unlink()
    for path in [*folder.glob("dags/*.py"), *folder.glob("include/examples/*.py")]:
        path.write_text(f"{path.read_text()}OLDER = True\n")


def test_it_refreshes_the_dags_names_each_one_and_keeps_the_old(tmp_path):
    write_older_project(tmp_path)
    old, examples = contents(tmp_path / "dags", "*.py"), contents(tmp_path / "include/examples", "*.py")
    said = pitstop("init", tmp_path).stdout
    assert contents(tmp_path / "dags", "*.py") == contents(ROOT / "dags", "*.py")
    assert contents(tmp_path / "dags", "*.bak") == {f"{name}.1.bak": text for name, text in old.items()}
    assert all(name in said for name in [*old, "gke_watchdog.py", "wait_for_safe_nodes.py"])
    assert contents(tmp_path / "include/examples", "*.py") == examples

    (tmp_path / "dags/gke_patrol.py").write_text("edited")
    assert "gke_watchdog.py" not in pitstop("init", tmp_path).stdout
    kept = contents(tmp_path / "dags", "gke_patrol*.bak")
    assert kept == {"gke_patrol.py.1.bak": old["gke_patrol.py"], "gke_patrol.py.2.bak": b"edited"}


def test_a_dry_run_shows_the_difference_and_writes_nothing(tmp_path):
    write_older_project(tmp_path)
    before = contents(tmp_path)
    assert "-OLDER = True" in pitstop("init", tmp_path, "--dry-run").stdout.splitlines()
    assert contents(tmp_path) == before


def test_a_file_that_windows_saved_again_counts_as_unchanged(tmp_path):
    pitstop("init", tmp_path)
    path = tmp_path / "dags/gke_patrol.py"
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    before = contents(tmp_path)
    assert (pitstop("init", tmp_path).exit_code, contents(tmp_path)) == (0, before)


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
