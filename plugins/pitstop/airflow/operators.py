"""Operators that run one step. A step is a function of a ClusterContext, and knows nothing of Airflow."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from airflow.providers.standard.operators.branch import BranchMixIn
from airflow.sdk import BaseOperator, Context, Param, TriggerRule
from airflow.sdk.definitions.param import ParamsDict
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from airflow.sdk.observability import stats

from pitstop.airflow import priority
from pitstop.airflow.contexts import cluster_context
from pitstop.clients.errors import Unavailable
from pitstop.model.errors import PitstopError, StandDown
from pitstop.runtime.context import ClusterContext

NOTE = "note"


def tell(context: Context, note: str) -> None:
    """The task's one line of the story: in its log, and kept for the audit record."""
    context["task"].log.info("%s", note)
    context["ti"].xcom_push(NOTE, note)


@contextmanager
def verdicts(context: Context) -> Iterator[None]:
    """Turn a step's own verdict into a task state. Any other error is left to Airflow's retries."""
    try:
        yield
    except StandDown as reason:
        tell(context, str(reason))
        raise AirflowSkipException(str(reason)) from None
    except PitstopError as error:
        tell(context, str(error))
        raise AirflowFailException(str(error)) from None
    except Unavailable as error:
        tell(context, str(error))
        raise


def pull(context: Context, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Each input is a (task id, key) pair. They are not templates, so no text in them is ever rendered."""
    return {name: context["ti"].xcom_pull(task_ids=task, key=key) for name, (task, key) in inputs.items()}


def accept_any_cluster(task: BaseOperator) -> None:
    """Airflow checks the conf at every task start, so leaving the drop-down would crash a clean-up."""
    if isinstance(task.params, ParamsDict) and "cluster" in task.params:
        default = task.params.get_param("cluster").value
        task.params["cluster"] = Param(default if isinstance(default, str) else "", type="string")


class Step(BaseOperator):
    """Runs `step(ctx, **inputs)`.

    A step returns its note, or a dict with a `note`. Each other key becomes an XCom, `launches` the
    task's output, and `gauges` metrics.
    """

    ui_color = "#e8f0fe"

    def __init__(
        self, *, step: Callable[..., Any], inputs: Mapping[str, tuple[str, str]] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.step = step
        self.inputs = inputs or {}
        if self.trigger_rule == TriggerRule.ALL_DONE and self.priority_weight == priority.UNDER_WAY:
            self.priority_weight = priority.CLEAN_UP
        accept_any_cluster(self)

    def execute(self, context: Context) -> Any:
        with verdicts(context):
            ctx = cluster_context(context)
            result = self.step(ctx, **pull(context, self.inputs))
            values = {NOTE: result} if isinstance(result, str) else dict(result)
            tell(context, values.pop(NOTE))
            if ctx.actions:
                context["ti"].xcom_push("actions", [list(each) for each in ctx.actions[:1000]])
            return self.finish(context, ctx, values)

    def finish(self, context: Context, ctx: ClusterContext, values: dict[str, Any]) -> Any:
        launches = values.pop("launches", None)
        for name, value in values.pop("gauges", {}).items():
            stats.gauge(f"pitstop.{name}.{ctx.settings.name}", value)
        for key, value in values.items():
            context["ti"].xcom_push(key, value)
        return launches


class BranchingStep(Step, BranchMixIn):
    """A step after which `choose(ctx, **its values)` names the task to go on with, or None.

    Without `choose`, the step names it under the key `task`.
    """

    inherits_from_skipmixin = True

    def __init__(self, *, choose: Callable[..., str | None] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.choose = choose

    def finish(self, context: Context, ctx: ClusterContext, values: dict[str, Any]) -> Any:
        super().finish(context, ctx, values)
        return self.do_branch(context, self.choose(ctx, **values) if self.choose else values["task"])
