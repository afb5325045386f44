"""Operators that run one step. A step is a function of a ClusterContext, and knows nothing of Airflow."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from airflow.providers.standard.operators.branch import BranchMixIn
from airflow.sdk import BaseOperator, Context, Param, TriggerRule, XComArg
from airflow.sdk.definitions.param import ParamsDict
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException, XComNotFound
from airflow.sdk.observability import stats

from pitstop.airflow import priority
from pitstop.airflow.contexts import cluster_context
from pitstop.clients.errors import Unavailable
from pitstop.model.errors import InputError, PitstopError, StandDown
from pitstop.model.reasons import Reason
from pitstop.runtime.context import ClusterContext

__all__ = ["BranchingStep", "Step"]

NOTE = "note"

CODE = "code"
REFUSED = "refused"


def tell(context: Context, note: str | Reason) -> None:
    """The task's one line of the story: in its log, and kept with its code for the audit record."""
    context["task"].log.info("%s", note)
    context["ti"].xcom_push(NOTE, str(note))
    if code := Reason.of(note).code:
        context["ti"].xcom_push(CODE, code.value)


@contextmanager
def verdicts(context: Context) -> Iterator[None]:
    """Turn a step's own verdict into a task state. Any other error is left to Airflow's retries."""
    try:
        yield
    except StandDown as error:
        tell(context, error.reason)
        raise AirflowSkipException(str(error)) from None
    except PitstopError as error:
        tell(context, error.reason)
        if isinstance(error, InputError):
            context["ti"].xcom_push(REFUSED, True)
        raise AirflowFailException(str(error)) from None
    except Unavailable as error:
        tell(context, error.reason)
        raise


def pull(context: Context, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Each input is a (task id, key) pair."""
    return {name: context["ti"].xcom_pull(task_ids=task, key=key) for name, (task, key) in inputs.items()}


def accept_any_cluster(task: BaseOperator) -> None:
    """Airflow checks the conf at every task start, so leaving the drop-down would crash a clean-up."""
    if isinstance(task.params, ParamsDict) and "cluster" in task.params:
        default = task.params.get_param("cluster").value
        task.params["cluster"] = Param(default if isinstance(default, str) else "", type="string")


class ClusterOperator(BaseOperator):
    """What Pitstop's operators share: a function of a `ClusterContext`, and its other arguments.

    :param op_kwargs: those arguments, each a value or an XComArg. They are not templates, so that a person's
        text is never run as Jinja. An XCom that is missing, as after a skipped task, arrives as None.
    """

    def __init__(self, *, op_kwargs: Mapping[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.op_kwargs: dict[str, Any] = {}
        self.add_op_kwargs(**op_kwargs or {})
        accept_any_cluster(self)

    def add_op_kwargs(self, **op_kwargs: Any) -> None:
        """An XComArg's task becomes a direct upstream, unless it is upstream already by some route.

        So call this after the wiring where such an edge would do harm: a branch skips its direct downstreams.
        """
        self.op_kwargs |= op_kwargs
        for task, _ in XComArg.iter_xcom_references(op_kwargs):
            if task.task_id not in self.get_flat_relative_ids(upstream=True):
                self.set_upstream(task)

    def arguments(self, context: Context) -> dict[str, Any]:
        resolved: dict[str, Any] = _resolved(context, self.op_kwargs)
        return resolved

    def document(self, function: Callable[..., Any]) -> None:
        """The function's docstring is the task's page in the UI, unless the DAG gives it another."""
        self.doc_md = self.doc_md or inspect.getdoc(function)


def _resolved(context: Context, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _resolved(context, each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_resolved(context, each) for each in value]
    try:
        return value.resolve(context) if isinstance(value, XComArg) else value
    except XComNotFound:
        return None


class Step(ClusterOperator):
    """Runs `step(ctx, **op_kwargs)`.

    A step returns its note, or a dict with a `note`. Each other key becomes an XCom, `launches` the
    task's output, and `gauges` metrics.
    """

    ui_color = "#e8f0fe"

    def __init__(self, *, step: Callable[..., Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.step = step
        self.document(step)
        if self.trigger_rule == TriggerRule.ALL_DONE and self.priority_weight == priority.UNDER_WAY:
            self.priority_weight = priority.CLEAN_UP

    def execute(self, context: Context) -> Any:
        with verdicts(context):
            ctx = cluster_context(context)
            result = self.step(ctx, **self.arguments(context))
            values = {NOTE: result} if isinstance(result, str | Reason) else dict(result)
            tell(context, values.pop(NOTE))
            if ctx.actions:
                context["ti"].xcom_push("actions", [list(each) for each in ctx.actions])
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
