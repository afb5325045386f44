"""Each of Airflow's private APIs has one adapter. Import-linter cannot look inside another package."""

import ast

from tests.conftest import ROOT

PACKAGE = ROOT / "plugins/pitstop"
PUBLIC = {
    "airflow.configuration",
    "airflow.exceptions",
    "airflow.listeners",
    "airflow.plugins_manager",
    "airflow.sdk",
    "airflow.sdk.configuration",
    "airflow.sdk.exceptions",
    "airflow.sdk.observability",
    "airflow.triggers.base",
}
ADAPTERS = {
    "airflow/operators.py": ("airflow.sdk.definitions.param",),
    "airflow/priority.py": ("airflow.task.priority_strategy",),
    "airflow/runs.py": ("airflow.sdk.bases.skipmixin", "airflow.sdk.execution_time."),
    "web/access.py": ("airflow.api_fastapi.",),
    "web/database.py": ("airflow.api.common.", "airflow.models.", "airflow.utils."),
}


def private_modules(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module]
            for name in names:
                is_airflows = name.partition(".")[0] == "airflow"
                if is_airflows and name not in PUBLIC and not name.startswith("airflow.providers."):
                    yield name


def test_only_its_adapter_imports_a_private_module():
    uses = [
        (path.relative_to(PACKAGE).as_posix(), module)
        for path in PACKAGE.rglob("*.py")
        for module in private_modules(path)
    ]
    assert [(file, module) for file, module in uses if not module.startswith(ADAPTERS.get(file, ()))] == []
    assert {file for file, _ in uses} == set(ADAPTERS)


def test_no_dag_file_imports_one():
    assert [module for path in (ROOT / "dags").glob("*.py") for module in private_modules(path)] == []
