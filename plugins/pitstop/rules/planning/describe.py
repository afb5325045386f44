"""Plans in words, for task logs and the terminal."""

from pitstop.model.text import count, grouped, show_list
from pitstop.rules.planning.plans import Plan
from pitstop.rules.policy import Policy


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
        + at_risk_lines(plan)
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
    return lines


def at_risk_lines(plan: Plan) -> list[str]:
    at_risk = plan.forecast.at_risk if plan.forecast else {}
    return [f"At risk: {line}" for line in grouped({name: why for name, (_, why) in at_risk.items()})]
