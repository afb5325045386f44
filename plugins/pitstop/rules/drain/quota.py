"""Keeping a suspended job's Kueue quota for it, while its queue goes on admitting other jobs.

The job's share is taken off the ClusterQueue, which keeps it from the cohort too. The amount is noted on the
queue in the same patch.
"""

from copy import deepcopy
from typing import NamedTuple

from pitstop.model.annotations import WITHHELD_LABEL, Withheld, WithheldQuota
from pitstop.model.kueue import Amounts, ClusterQueue, quota_key
from pitstop.model.text import Json


class Readmission(NamedTuple):
    """How a job gets its quota again, ahead of the backlog and without preempting a neighbour."""

    first: bool  # its priority is raised until it runs
    hold: bool  # the queue admits nothing, between the job's return to it and that of the quota
    quota_first: bool = False  # and then the job, which so races the backlog


def readmission(queue: ClusterQueue, workload: str) -> Readmission:
    """In a queue that preempts, a job that came back before its quota would take that of another."""
    if not queue.preempts:
        return Readmission(first=True, hold=False)
    if queue.checks_pending:  # even a brief Hold would cancel those reservations
        return Readmission(first=False, hold=False, quota_first=True)
    share = _standing(queue).get(workload)
    is_free = share is not None and all(
        queue.reserved.get(key, 0) <= queue.nominal[key] and amount >= share.usage.get(key, 0)
        for key, amount in share.nominal.items()
    )
    return Readmission(
        first=is_free and bool(share and share.nominal.keys() == share.usage.keys()), hold=True
    )


def withholding(queue: ClusterQueue, workload: str, claim: str, usage: Amounts) -> Json | None:
    """What the job had borrowed cannot be withheld. Kueue refuses a lending limit above the nominal quota."""
    nominal = {
        key: min(amount, queue.nominal[key]) for key, amount in usage.items() if queue.nominal.get(key)
    }
    if workload in queue.withheld.shares or not nominal:
        return None
    left = {key: queue.nominal[key] - amount for key, amount in nominal.items()}
    lending = {key: queue.lending[key] - left[key] for key in left if queue.lending.get(key, 0) > left[key]}
    share = WithheldQuota(claim=claim, usage=dict(usage), nominal=nominal, lending=lending)
    return _patch(queue, {**_standing(queue), workload: share}, share, -1)


def restoring(queue: ClusterQueue, workload: str) -> Json | None:
    """A quota that somebody has set since is theirs, as when GitOps has put it back, and is left alone."""
    if workload not in queue.withheld.shares:
        return None
    shares = _standing(queue)
    share = shares.pop(workload)
    return _patch(queue, shares, share, +1)


def overwritten(queue: ClusterQueue) -> dict[str, int]:
    """The quotas that somebody has set to anything but their full amount, each with that amount."""
    withheld = queue.withheld
    full = {
        key: left + sum(share.nominal.get(key, 0) for share in withheld.shares.values())
        for key, left in withheld.left.items()
    }
    return {
        key: amount
        for key, amount in full.items()
        if queue.nominal.get(key) not in {amount, withheld.left[key]}
    }


def _standing(queue: ClusterQueue) -> dict[str, WithheldQuota]:
    """The shares, less what was taken off a quota that somebody has set since."""

    def intact(amounts: Amounts) -> dict[str, int]:
        left = queue.withheld.left
        return {
            key: each for key, each in amounts.items() if key in left and queue.nominal.get(key) == left[key]
        }

    return {
        name: share.model_copy(update={"nominal": intact(share.nominal), "lending": intact(share.lending)})
        for name, share in queue.withheld.shares.items()
    }


def _patch(queue: ClusterQueue, shares: dict[str, WithheldQuota], change: WithheldQuota, sign: int) -> Json:
    nominal = {**queue.nominal} | {
        key: queue.nominal[key] + sign * each for key, each in change.nominal.items()
    }
    groups = deepcopy(list(queue.resource_groups))
    for flavor in (flavor for group in groups for flavor in group["flavors"]):
        for resource in flavor["resources"]:
            if (key := quota_key(flavor["name"], resource["name"])) in change.nominal:
                resource["nominalQuota"] = str(nominal[key])
                if key in queue.lending:
                    limit = queue.lending[key] + sign * change.lending.get(key, 0)
                    resource["lendingLimit"] = str(min(limit, nominal[key]))
    left = {key: nominal[key] for share in shares.values() for key in share.nominal}
    annotations = Withheld(shares=shares, left=left).annotation() if shares else {Withheld.KEY: None}
    metadata = {"labels": {WITHHELD_LABEL: "true" if shares else None}, "annotations": annotations}
    return {"metadata": metadata, "spec": {"resourceGroups": groups}}
