"""Whether the cluster is quiet enough for a drain that could also wait."""

from pitstop.clients.errors import Unavailable
from pitstop.model.errors import PitstopError
from pitstop.model.fleet import Fleet
from pitstop.model.text import show_duration
from pitstop.model.workload_kinds import KUEUE_WORKLOAD
from pitstop.rules.planning import activity
from pitstop.rules.planning.activity import Utilisation
from pitstop.runtime.context import ClusterContext


def why_not_quiet(ctx: ClusterContext) -> str | None:
    rules = ctx.settings.activity
    if rules.threshold is None:
        return None
    read = _requests if rules.source == "requests" else _prometheus
    return ctx.shared("activity", ctx.settings.polling.interval, lambda: read(ctx)).why_not_quiet(
        rules.threshold
    )


def _requests(ctx: ClusterContext) -> Utilisation:
    kube = ctx.kube
    waiting = sum(pod.gpus for pod in kube.waiting_pods()) + sum(
        each.waiting_gpus for each in kube.controllers(KUEUE_WORKLOAD)
    )
    return activity.from_requests(
        Fleet({node.name: node for node in kube.nodes()}, tuple(kube.pods())), waiting, ctx.policy
    )


def _prometheus(ctx: ClusterContext) -> Utilisation:
    """An answer bears the time of the question, however old its samples, so their age is asked for apart."""
    rules = ctx.settings.activity
    try:
        age = ctx.clients.prometheus.value(f"time() - max(timestamp({rules.metric}))")
        if age is None or age > rules.max_age.total_seconds():
            return Utilisation(
                None, f"Prometheus has no {rules.metric} from the last {show_duration(rules.max_age)}"
            )
        percent = ctx.clients.prometheus.value(rules.promql)
    except (PitstopError, Unavailable) as error:
        return Utilisation(None, str(error))
    return Utilisation(percent, "the query gives no number" if percent is None else "GPU utilisation")
