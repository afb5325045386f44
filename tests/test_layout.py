"""What keeps the package easy to find one's way in. Import-linter holds the order of its layers."""

import ast
import re
from collections import Counter
from importlib import import_module

from tests.conftest import ROOT

PACKAGE = ROOT / "plugins/pitstop"
SOURCES = {path: path.read_text() for path in PACKAGE.rglob("*.py")}


def test_each_package_says_what_belongs_there_and_is_small_enough_to_take_in():
    for init in PACKAGE.rglob("__init__.py"):
        assert ast.get_docstring(ast.parse(SOURCES[init])), init
        assert len(list(init.parent.glob("[a-z]*.py"))) <= 16, init


def test_no_class_name_means_two_things():
    names = Counter(
        name for text in SOURCES.values() for name in re.findall(r"^class ([A-Z]\w+)", text, re.MULTILINE)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_the_shared_steps_go_by_an_operations_traits_and_never_by_its_name():
    shared = [
        path
        for name in ("batch", "rules/batch", "rules/drain", "runtime")
        for path in (PACKAGE / name).glob("*.py")
    ]
    assert shared
    assert [
        path for path in shared if re.search(r"kind (is|in|not in|==)[^:\n]*OperationType\.", SOURCES[path])
    ] == []


def private_names(tree):
    """The names from Pitstop that a DAG file uses, and that no `__all__` lists."""
    uses = [
        each
        for each in ast.walk(tree)
        if isinstance(each, ast.Attribute) and isinstance(each.value, ast.Name)
    ]
    for line in (
        each for each in tree.body if isinstance(each, ast.ImportFrom) and each.module.startswith("pitstop")
    ):
        for alias in line.names:
            names = [[*line.module.split("."), alias.name]]
            if line.module in {"pitstop", "pitstop.airflow"}:
                names = [[*names[0], each.attr] for each in uses if each.value.id == alias.name]
            for parts in names:
                listed = (
                    parts[at] in getattr(import_module(".".join(parts[:at])), "__all__", ())
                    for at in range(2, len(parts))
                )
                yield from [".".join(parts)] * (not all(listed))


def test_dag_files_use_only_public_names():
    paths = [*(ROOT / "dags").glob("*.py"), *(ROOT / "include/examples").glob("*.py")]
    assert [name for path in paths for name in private_names(ast.parse(path.read_text()))] == []
    inner = "from pitstop import batch\nfrom pitstop.batch.queue import draft\nbatch.holding"
    assert len(list(private_names(ast.parse(inner)))) == 2
