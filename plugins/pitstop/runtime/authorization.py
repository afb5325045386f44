"""Who may act on a cluster, and what they must put on record."""

from pitstop.model.errors import InputError
from pitstop.model.reasons import Code
from pitstop.runtime.context import ClusterContext


def may_act(ctx: ClusterContext) -> bool:
    """Airflow's own access control stops at the DAG, and most DAGs serve every cluster."""
    run, operators = ctx.run, ctx.live_settings.operators
    return not operators or run.scheduled or run.dry_run or run.user in operators


def require_operator(ctx: ClusterContext) -> None:
    run, operators = ctx.run, ctx.live_settings.operators
    if not may_act(ctx):
        raise InputError(
            Code.NOT_OPERATOR.because(
                f"Nothing was changed: {run.user or 'a run with no user'} is not among the operators of "
                f"{ctx.settings.name} ({', '.join(operators)}). Anybody may start a dry run."
            )
        )


def require_reason(ctx: ClusterContext) -> None:
    if not ctx.run.reason.strip():
        raise InputError("Nothing was changed: give a reason, which goes on record.")
