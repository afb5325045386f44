"""Whether the cluster is quiet enough for a drain that could also wait."""

from pitstop.checks.site import Site
from pitstop.clients.errors import Unavailable
from pitstop.core import activity
from pitstop.core.activity import Reading
from pitstop.core.errors import PitstopError
from pitstop.core.fleet import Fleet
from pitstop.core.text import show_duration
from pitstop.core.workload_kinds import KUEUE_WORKLOAD


def why_not_quiet(site: Site) -> str | None:
    rules = site.settings.activity
    if rules.threshold is None:
        return None
    read = _requests if rules.source == "requests" else _prometheus
    return site.shared("activity", site.settings.polling.interval, lambda: read(site)).why_not_quiet(
        rules.threshold
    )


def _requests(site: Site) -> Reading:
    kube = site.kube
    waiting = sum(pod.gpus for pod in kube.waiting_pods()) + sum(
        each.waiting_gpus for each in kube.controllers(KUEUE_WORKLOAD)
    )
    return activity.from_requests(
        Fleet({node.name: node for node in kube.nodes()}, tuple(kube.pods())), waiting, site.policy
    )


def _prometheus(site: Site) -> Reading:
    """An answer bears the time of the question, however old its samples, so their age is asked for apart."""
    rules = site.settings.activity
    try:
        age = site.links.prometheus.value(f"time() - max(timestamp({rules.metric}))")
        if age is None or age > rules.max_age.total_seconds():
            return Reading(
                None, f"Prometheus has no {rules.metric} from the last {show_duration(rules.max_age)}"
            )
        percent = site.links.prometheus.value(rules.promql)
    except (PitstopError, Unavailable) as error:
        return Reading(None, str(error))
    return Reading(percent, "the query gives no number" if percent is None else "GPU utilisation")
