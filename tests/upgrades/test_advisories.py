"""Security bulletins and the end of support, from GKE's notifications."""

import pytest

from pitstop.clients.google import gke_objects
from pitstop.model.clusters import Cluster, Pool
from pitstop.model.fleet import Fleet
from pitstop.model.versions import Version
from pitstop.rules.upgrades.advisories import exposed
from tests.rig.faults import reasons
from tests.rig.scenarios import PROTECTED
from tests.rig.upgrades import BULLETIN, END_OF_SUPPORT, MINOR, OLD, PATCH
from tests.upgrades.test_rollout import BIG, SMALL, approved, load


def shown(rig):
    return {each["id"].split()[0]: each for each in rig.gate().finish().record["gate"]["advisories"]}


@pytest.mark.soak
def test_a_bulletin_is_shown_with_what_holds_its_fix_back_until_it_is_fixed(rig):
    others = [BULLETIN | {"bulletinId": "GCP-0", "cluster": "another"}, {"type": "UpgradeAvailableEvent"}]
    guarded = {"name": "guarded", "nodes": ["small"], "annotations": PROTECTED}
    load(rig, SMALL, BIG, workloads=[guarded], notifications=[BULLETIN, END_OF_SUPPORT, *others])
    found = shown(rig)
    bulletin = found["GCP-2026-041"]
    assert (sorted(found), bulletin["fix"], found["support"]["fix"]) == (
        ["GCP-2026-041", "support"],
        PATCH,
        "1.36",
    )
    assert bulletin["affected"] == ["pool small", "pool big"]
    assert all(
        any(cause in each for each in bulletin["held_back_by"])
        for cause in ("guarded", "pitstop-standing", "control plane")
    )
    rig.box.cloud.notifications.clear()  # as when the log has forgotten it
    approved(rig, target=PATCH, pools=["big"]).finish()
    assert (shown(rig)["GCP-2026-041"]["affected"], reasons(rig)) == (["pool small"], ["SecurityBulletin"])


def test_a_bulletin_with_manual_steps_is_not_closed_by_its_version(rig):
    by_hand = BULLETIN | {"bulletinId": "GCP-1", "manualStepsRequired": True}
    load(rig, SMALL, version=PATCH, notifications=[BULLETIN, by_hand])
    found = shown(rig)
    assert (list(found), reasons(rig)) == (["GCP-1"], ["SecurityBulletin"])
    assert (found["GCP-1"]["manual_steps"], found["GCP-1"]["affected"]) == (True, [])
    rig.box.cloud.notifications.clear()
    assert shown(rig) == {}


@pytest.mark.soak
def test_logs_that_cannot_be_read_are_no_proof_that_there_is_none(rig):
    load(rig, SMALL, denied=["logging.logEntries.list"])
    gate = rig.gate().finish()
    assert (gate.state, "logging.logEntries.list" in gate.record["gate"]["notifications_unread"]) == (
        "success",
        True,
    )


@pytest.mark.parametrize(
    ("running", "payload", "affected"),
    [
        (OLD, BULLETIN, {"pool a": PATCH}),
        (PATCH, BULLETIN, {}),
        ("1.34.1-gke.1", BULLETIN, {"pool a": PATCH}),
        ("1.36.0-gke.1", BULLETIN, {"pool a": MINOR}),
        ("1.37.0-gke.1", BULLETIN, {}),
        (
            OLD,
            BULLETIN | {"resourceTypeAffected": "RESOURCE_TYPE_CONTROLPLANE"},
            {"the control plane": PATCH},
        ),
        (OLD, {"type": BULLETIN["type"]}, {"the control plane": "None", "pool a": "None"}),
        (PATCH, END_OF_SUPPORT, {"the control plane": "1.36.0-gke.0"}),
        (MINOR, END_OF_SUPPORT, {}),
        (OLD, END_OF_SUPPORT | {"resourceType": "NODE_POOL", "resource": "x/nodePools/b"}, {}),
    ],
)
def test_which_parts_lack_the_fix(running, payload, affected):
    version = Version.of(running)
    _, advisory = gke_objects.advisory(
        payload | {"@type": f"google.container.v1beta1.{payload['type']}"}, None
    )
    found = exposed(advisory, Cluster(version, pools={"a": Pool("a", version)}), Fleet({}))
    assert {str(each.step): str(each.fix) for each in found} == affected
