"""Each sign that only advises."""

import pytest

from pitstop.model.nodes import Vm
from pitstop.rules.faults.advice import Hints, suspects
from tests.rig.fleets import node

LABEL = "example.com/recommended-to-run-large-training-workload"


@pytest.mark.parametrize(
    ("first", "hints", "named"),
    [
        ({}, {}, []),
        ({}, {"predicted": {"id-a"}, "stragglers": {"id-b"}}, [["a"], ["b"]]),
        ({"labels": {LABEL: "False"}}, {}, [["a"]]),
        ({"labels": {LABEL: "true"}}, {}, []),
        ({}, {"degraded": {"r"}}, [["a", "b", "c"]]),
        ({"ready": False}, {"degraded": {"r"}}, []),
        ({}, {"failed_jobs": {"a": 3, "b": 1}}, [["a"]]),
        ({}, {"failed_jobs": {"a": 2}}, []),
        ({}, {"failed_jobs": {"a": 6, "b": 5, "c": 4}}, []),
    ],
)
def test_who_is_suspected(first, hints, named):
    nodes = [
        node(name, vm=Vm("RUNNING", id=f"id-{name}", reservation="r"), **(first if name == "a" else {}))
        for name in "abc"
    ]
    assert list(suspects(Hints(nodes, **hints)).values()) == named
