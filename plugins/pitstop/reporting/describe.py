"""Plans and batches in words, for task logs and requests for approval."""

import re
from collections.abc import Iterable
from datetime import datetime

from pitstop.core.plans import Batch, Plan
from pitstop.core.policy import Policy
from pitstop.core.text import count, grouped, show_list


def headline(plan: Plan) -> str:
    nodes = sum(len(batch.nodes) for batch in plan.batches)
    return f"{count(nodes, 'node')} in {count(len(plan.batches), 'batch')}; {len(plan.skipped)} left alone"


def plan_lines(plan: Plan, policy: Policy) -> list[str]:
    lines = [
        f"Window: {policy.local(plan.window.start)} to {policy.local(plan.window.end)}",
        f"Budget: {count(plan.limit, 'node')} at once; {len(plan.out)} out now",
        *(f"Warning: {warning}" for warning in plan.warnings),
    ]
    for number, batch in enumerate(plan.batches, 1):
        stops = f" (stops {', '.join(batch.workloads)})" if batch.workloads else ""
        lines.append(f"Batch {number}: {', '.join(batch.nodes)}{stops}: {batch.reason}")
    return (
        lines
        + [f"Left: {line}" for line in grouped(plan.skipped, most=len(plan.skipped))]
        + forecast_lines(plan, policy)
    )


def forecast_lines(plan: Plan, policy: Policy) -> list[str]:
    forecast = plan.forecast
    if forecast is None or not (forecast.nights or forecast.at_risk):
        return []
    lines = [f"Looking ahead, about {forecast.gpu_hours_lost:,.0f} GPU-hours are lost unless jobs end first:"]
    for window, batches in forecast.nights:
        stops = show_list(workload for batch in batches for workload in batch.workloads) or "nothing"
        nodes, lost = (
            sum(len(batch.nodes) for batch in batches),
            sum(batch.gpu_hours_lost for batch in batches),
        )
        lines.append(
            f"  {policy.local(window.start)}: {count(nodes, 'node')} in "
            f"{count(len(batches), 'batch')}, stopping {stops} ({lost:,.0f} GPU-hours)"
        )
    return lines + [
        f"At risk: {line}" for line in grouped({name: why for name, (_, why) in forecast.at_risk.items()})
    ]


def approval_request(
    batches: Iterable[Batch],
    policy: Policy,
    expires: datetime,
    *,
    user: str | None,
    reason: str,
    remarks: Iterable[str] = (),
) -> str:
    """Markdown for Airflow's approval form."""
    lines = _started_by(user, reason)
    for batch in batches:
        stops = ", ".join(f"`{workload}`" for workload in batch.workloads) or "nothing"
        lines += [
            f"**{count(len(batch.nodes), 'node')}:** {', '.join(f'`{node}`' for node in batch.nodes)}",
            "",
            f"- Stops: {stops}",
            f"- Why: {plain(batch.reason)}",
            "",
        ]
    for remark in remarks:
        lines += [plain(remark), ""]
    lines.append(
        f"No answer by {policy.local(expires)} means no. "
        "Your approval is void for any batch that has gained a workload by the time it runs."
    )
    return "\n".join(lines)


def list_request(
    items: Iterable[str], policy: Policy, expires: datetime, *, user: str | None, reason: str
) -> str:
    listed = [f"- {plain(item)}" for item in items]
    return "\n".join(
        [*_started_by(user, reason), *listed, "", f"No answer by {policy.local(expires)} means no."]
    )


def _started_by(user: str | None, reason: str) -> list[str]:
    return [f"Started by {plain(user or 'somebody')}: {plain(reason)}", ""] if reason else []


def plain(text: str) -> str:
    """Escape every ASCII punctuation mark, so that Markdown shows the text as it was typed."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(text.split()))
