"""What every run that a person starts must pass before it changes anything."""

from pitstop.checks.site import Site
from pitstop.core.errors import InputError


def may_act(site: Site) -> bool:
    """Airflow's own access control stops at the DAG, and most DAGs serve every cluster."""
    run, operators = site.run, site.live.operators
    return not operators or run.scheduled or run.dry_run or run.user in operators


def require_operator(site: Site) -> None:
    run, operators = site.run, site.live.operators
    if not may_act(site):
        raise InputError(
            f"Nothing was changed: {run.user or 'a run with no user'} is not among the operators of "
            f"{site.settings.name} ({', '.join(operators)}). Anybody may start a dry run."
        )


def require_reason(site: Site) -> None:
    if not site.run.reason.strip():
        raise InputError("Nothing was changed: give a reason, which goes on record.")
