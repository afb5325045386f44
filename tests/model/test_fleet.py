"""The look-ups of one reading of a cluster."""

from hypothesis import given
from hypothesis import strategies as st

from pitstop.model.fleet import Fleet
from pitstop.model.selectors import Requirement, Selector
from pitstop.model.workloads import DisruptionBudget, Pod

WORDS = st.sampled_from("ab")
OPERATORS = st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist"])
REQUIREMENTS = st.builds(Requirement, WORDS, OPERATORS, st.lists(WORDS, max_size=3).map(tuple))
SELECTORS = st.none() | st.lists(REQUIREMENTS, max_size=2).map(lambda some: Selector(tuple(some)))


@given(
    st.lists(st.tuples(WORDS, st.dictionaries(WORDS, WORDS)), max_size=5),
    st.lists(st.tuples(WORDS, SELECTORS), max_size=4),
)
def test_a_pods_disruption_budgets_are_just_those_that_cover_it(labelled, selecting):
    pods = [Pod(space, f"pod-{n}", "gpu", labels=labels) for n, (space, labels) in enumerate(labelled)]
    budgets = [
        DisruptionBudget(space, f"pdb-{n}", selector, 1) for n, (space, selector) in enumerate(selecting)
    ]
    fleet = Fleet({}, tuple(pods), budgets=tuple(budgets))
    assert [fleet.budgets_of(pod) for pod in pods] == [
        [each for each in budgets if each.covers(pod)] for pod in pods
    ]
