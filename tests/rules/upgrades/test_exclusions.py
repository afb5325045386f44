"""Pitstop's plans, held against the sandbox's separate reading of GKE's limits."""

from datetime import UTC, datetime, timedelta

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pitstop.clients.google import gke_objects
from pitstop.model.clusters import Scope
from pitstop.rules.upgrades.exclusions import STANDING, Want, plan_exclusions
from pitstop_sandbox.simulator.policy_rules import exclusions_of, objection

NOW = datetime(2027, 1, 11, 22, tzinfo=UTC)
DAY = timedelta(days=1)
LOOKAHEAD = 14 * DAY

scopes = st.sampled_from([*Scope, Scope.NO_UPGRADES])
spans = st.builds(
    lambda start, days: (NOW + start * DAY, NOW + (start + days) * DAY),
    st.integers(-20, 150),
    st.integers(1, 100),
)
rules = st.sampled_from(
    ["FREQ=DAILY", "FREQ=WEEKLY;BYDAY=SA,SU", "FREQ=WEEKLY;BYDAY=WE", "FREQ=MONTHLY;BYSETPOS=1;BYDAY=SA,SU"]
)
windows = st.one_of(
    st.just({}),
    st.just({"dailyMaintenanceWindow": {"startTime": "03:00"}}),
    st.builds(
        lambda rule, hour: {
            "recurringWindow": {
                "window": {"startTime": "2026-01-03T01:00:00Z", "endTime": f"2026-01-03T{hour:02}:00:00Z"},
                "recurrence": rule,
            }
        },
        rules,
        st.integers(5, 23),
    ),
    st.builds(
        lambda rule, hours: {
            "recurringMaintenanceWindow": {
                "windowStartTime": {"hours": 20},
                "windowDuration": f"{hours * 3600}s",
                "recurrence": rule,
            }
        },
        rules,
        st.integers(4, 40),
    ),
)


def raw(scope, span):
    return {
        "startTime": f"{span[0]:%FT%TZ}",
        "endTime": f"{span[1]:%FT%TZ}",
        "maintenanceExclusionOptions": {"scope": scope},
    }


theirs = st.builds(
    lambda some, filler: {
        f"theirs-{n}": each
        for n, each in enumerate(some + [raw(Scope.NO_MINOR_UPGRADES, (NOW - DAY, NOW + DAY))] * filler)
    },
    st.lists(st.builds(raw, scopes, spans), max_size=3),
    st.sampled_from([0, 0, 15, 17]),
)
wanted = st.builds(
    lambda some, standing: (
        [
            Want(f"pitstop-{n}", scope, *span, "a want", rolling)
            for n, (scope, span, rolling) in enumerate(some)
        ]
        + [Want(STANDING, Scope.NO_MINOR_OR_NODE_UPGRADES, NOW, None, "the standing scope")] * standing
    ),
    st.lists(st.tuples(scopes, spans, st.booleans()), max_size=6),
    st.booleans(),
)


@settings(max_examples=150)
@given(windows, theirs, st.lists(wanted, min_size=1, max_size=2), st.booleans(), st.integers(-10, 200))
def test_any_accepted_plan_is_within_gkes_limits_leaves_the_rest_alone_and_settles(
    window, others, waves, channel, support
):
    end_of_support = NOW.replace(hour=0) + support * DAY
    policy = {
        "window": window | {"maintenanceExclusions": others},
        "disruptionBudget": {"x": 1},
        "resourceVersion": "7",
    }

    def cluster():
        return gke_objects.cluster(
            {
                "currentMasterVersion": "1.35.6-gke.1",
                "releaseChannel": {"channel": "REGULAR"} if channel else {},
                "maintenancePolicy": policy,
            }
        )

    assume(objection(policy, policy, channel, end_of_support, NOW) is None)
    for wants in waves:
        plan = plan_exclusions(cluster(), wants, end_of_support, NOW, LOOKAHEAD)
        before, policy = policy, gke_objects.policy_with(cluster(), plan.ours)

        assert objection(policy, before, channel, end_of_support, NOW) is None
        foreign = {
            name: each for name, each in exclusions_of(policy).items() if not name.startswith("pitstop-")
        }
        assert policy | {"window": policy["window"] | {"maintenanceExclusions": foreign}} == before | {
            "window": window | {"maintenanceExclusions": others}
        }
        answered = plan.ours.keys() | plan.covered | plan.refused.keys() | plan.warnings.keys()
        assert answered == {want.name for want in wants if want.end is None or want.end > NOW}
        assert plan_exclusions(cluster(), wants, end_of_support, NOW, LOOKAHEAD).changes == {}
