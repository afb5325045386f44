"""What every run that a person starts must pass before it changes anything."""

from pitstop.checks.site import ClusterContext
from pitstop.core.errors import InputError


def may_act(ctx: ClusterContext) -> bool:
    """Airflow's own access control stops at the DAG, and most DAGs serve every cluster."""
    run, operators = ctx.run, ctx.live_settings.operators
    return not operators or run.scheduled or run.dry_run or run.user in operators


def require_operator(ctx: ClusterContext) -> None:
    run, operators = ctx.run, ctx.live_settings.operators
    if not may_act(ctx):
        raise InputError(
            f"Nothing was changed: {run.user or 'a run with no user'} is not among the operators of "
            f"{ctx.settings.name} ({', '.join(operators)}). Anybody may start a dry run."
        )


def require_reason(ctx: ClusterContext) -> None:
    if not ctx.run.reason.strip():
        raise InputError("Nothing was changed: give a reason, which goes on record.")
