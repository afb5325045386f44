"""Taking a job's share off a ClusterQueue, and putting it back."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pitstop.clients.kubernetes import kueue_objects
from pitstop.rules.drain import quota
from pitstop.rules.drain.job_patches import merged
from pitstop.rules.drain.quota import Readmission

GPU = "nvidia.com/gpu"
KEY = f"a4:{GPU}"


def queue(nominal, lending=None, used=0, status=None, **spec):
    gpus = {"name": GPU, "nominalQuota": nominal} | ({} if lending is None else {"lendingLimit": lending})
    flavor = {"name": "a4", "resources": [{"name": "cpu", "nominalQuota": "500m"}, gpus]}
    reserved = [{"name": "a4", "resources": [{"name": GPU, "total": used}]}]
    return {
        "metadata": {},
        "spec": {"resourceGroups": [{"flavors": [flavor]}], **spec},
        "status": {"flavorsReservation": reserved, **(status or {})},
    }


def read(raw):
    annotations = {key: value for key, value in raw["metadata"].get("annotations", {}).items() if value}
    return kueue_objects.cluster_queue(raw | {"metadata": {"annotations": annotations}})


def withhold(raw, job, gpus):
    return merged(raw, quota.withholding(read(raw), job, "claim", {KEY: gpus}))


@given(
    st.integers(0, 64), st.none() | st.integers(0, 64), st.lists(st.integers(1, 40), max_size=4), st.randoms()
)
def test_any_order_of_returns_restores_the_queue_and_kueue_accepts_every_step(nominal, lending, jobs, chance):
    first = raw = queue(nominal, None if lending is None else min(lending, nominal))
    steps = []
    for job, gpus in enumerate(jobs):
        steps.append(raw := withhold(withhold(raw, str(job), gpus), str(job), gpus))
    assert read(raw).nominal == {KEY: max(0, nominal - sum(jobs))}
    for job in chance.sample(range(len(jobs)), len(jobs)) * 2:
        steps.append(raw := merged(raw, quota.restoring(read(raw), str(job))))
    assert all(0 <= read(each).lending.get(KEY, 0) <= read(each).nominal[KEY] for each in steps)
    after, before = read(raw), read(first)
    assert (after.nominal, after.lending, after.withheld.shares) == (before.nominal, before.lending, {})


def test_a_quota_in_thousands_is_read_and_other_resources_are_untouched():
    (flavor,) = withhold(queue("1k"), "job", 8)["spec"]["resourceGroups"][0]["flavors"]
    assert [each["nominalQuota"] for each in flavor["resources"]] == ["500m", "992"]


PREEMPTS = {"preemption": {"withinClusterQueue": "LowerPriority"}}


@pytest.mark.parametrize(
    ("raw", "way"),
    [
        (queue(32, used=24), Readmission(first=True, hold=False)),
        (queue(32, used=16, **PREEMPTS), Readmission(first=True, hold=True)),
        (queue(32, used=24, **PREEMPTS), Readmission(first=False, hold=True)),  # others hold its share
        (queue(8, **PREEMPTS), Readmission(first=False, hold=True)),  # it had borrowed half
        (
            queue(32, status={"reservingWorkloads": 1}, **PREEMPTS),
            Readmission(False, False, quota_first=True),
        ),
    ],
)
def test_its_priority_is_raised_only_where_that_preempts_nobody(raw, way):
    assert quota.readmission(read(withhold(raw, "job", 16)), "job") == way
