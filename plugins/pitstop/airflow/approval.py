"""Asking a person, in the Airflow UI."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import Context

from pitstop.airflow.operators import pull, tell, verdicts
from pitstop.airflow.sites import site_of
from pitstop.checks.site import Site, utc_now
from pitstop.core.claims import Decision
from pitstop.steps.request import Question


class Approval(ApprovalOperator):
    """Asks `question(site)` until it expires. No answer means no, and a no skips the next task."""

    def __init__(
        self,
        *,
        question: Callable[..., Question],
        record: Callable[[Site, Decision], None] | None = None,
        inputs: Mapping[str, tuple[str, str]] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(subject="Set when the task runs", defaults=self.REJECT, **kwargs)
        self.question = question
        self.record = record
        self.inputs = inputs or {}

    def execute(self, context: Context) -> Any:
        with verdicts(context):
            question = self.question(site_of(context), **pull(context, self.inputs))
        # Set after templates have been rendered, so that a person's text is never run as Jinja.
        self.subject, self.body = question.subject, question.body
        self.response_timeout = max(question.expires - utc_now(), timedelta(seconds=1))
        self.log.info("Asking for approval: %s", question.subject)
        return super().execute(context)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        user = event.get("responded_by_user")
        decision = Decision(
            approved=bool(user) and event.get("chosen_options") == [self.APPROVE],
            by=user["name"] if user else None,
            at=event.get("responded_at") or utc_now(),
        )
        if self.record:
            with verdicts(context):
                self.record(site_of(context), decision)
        context["ti"].xcom_push("decision", decision.model_dump(mode="json"))
        tell(context, str(decision)[:1].upper() + str(decision)[1:])
        return super().execute_complete(context, event)
