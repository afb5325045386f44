"""The patches that suspend and resume a job, or hold a queue. Each keeps track of whose doing that is."""

from datetime import datetime

from pitstop.model.annotations import SUSPENDED_LABEL, Resumed, SuspendedBy
from pitstop.model.text import Json
from pitstop.model.workload_kinds import Switch
from pitstop.model.workloads import Controller

FIRST_IN_QUEUE = 1_000_000_000  # the highest priority that Kubernetes lets a user give


def suspending(switch: Switch, holder: str, annotation: SuspendedBy, found: Controller) -> Json | None:
    holders = found.suspended_by.holders if found.suspended_by and found.suspended else ()
    if holder in holders or (found.suspended and not holders):  # ours already, or not Pitstop's at all
        return None
    ours = annotation.model_copy(update={"holders": (*holders, holder)}).annotation()
    metadata = {"labels": {SUSPENDED_LABEL: "true"}, "annotations": {Resumed.KEY: None, **ours}}
    return merged(
        {"metadata": metadata}, {} if found.suspended else switch.patch(stop=True), _own_priority(found)
    )


def letting_go(
    switch: Switch, holder: str, now: datetime, found: Controller, *, first: bool = False
) -> Json | None:
    """With `first`, a Kueue Workload also goes to the head of its queue."""
    annotation = found.suspended_by
    if annotation is None or holder not in annotation.holders:
        return None
    if others := tuple(each for each in annotation.holders if each != holder):
        return {"metadata": {"annotations": annotation.model_copy(update={"holders": others}).annotation()}}
    resumes = found.suspended and not found.suspended_by_other
    own = found.kueue.priority if first and resumes and found.kueue.priority < FIRST_IN_QUEUE else None
    watch = (
        Resumed(at=now, job=annotation.job, pods=annotation.pods, priority=own).annotation()
        if resumes and annotation.job
        else {}
    )
    metadata = {
        "labels": {SUSPENDED_LABEL: "resumed" if watch else None},
        "annotations": {SuspendedBy.KEY: None, **watch},
    }
    raising = {} if own is None else {"spec": {"priority": FIRST_IN_QUEUE}}
    return merged({"metadata": metadata}, switch.patch(stop=False) if resumes else {}, raising)


def forgetting(found: Controller) -> Json:
    """For a resumed job that needs no more watching."""
    metadata = {"labels": {SUSPENDED_LABEL: None}, "annotations": {Resumed.KEY: None}}
    return merged({"metadata": metadata}, _own_priority(found))


def merged(*patches: Json | None) -> Json:
    result: Json = {}
    for key, value in (item for patch in patches for item in (patch or {}).items()):
        result[key] = merged(result.get(key), value) if isinstance(value, dict) else value
    return result


def _own_priority(found: Controller) -> Json:
    """Unless somebody has given it another since."""
    own = found.resumed.priority if found.resumed and found.kueue.priority == FIRST_IN_QUEUE else None
    return {} if own is None else {"spec": {"priority": own}}
