"""Which cases of a test CI has time for. `make soak` runs the others."""

import pytest


def soak(*cases):
    """A tuple is one case with several arguments."""
    return [
        pytest.param(*(case if isinstance(case, tuple) else [case]), marks=pytest.mark.soak) for case in cases
    ]


def sample(cases, *in_ci):
    assert set(in_ci) <= set(cases)
    return [*in_ci, *soak(*(case for case in cases if case not in in_ci))]


def is_a_further_case(item):
    """Of a test that picks no sample of its own, CI runs the first case."""
    cases = [case for mark in item.iter_markers("parametrize") for case in mark.args[1]]
    if not cases or any(getattr(case, "marks", ()) for case in cases):
        return False
    return any(item.callspec.indices.values())
