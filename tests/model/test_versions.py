"""Features that came to each minor version in a build of its own."""

import pytest

from pitstop.model import versions


@pytest.mark.parametrize(
    ("version", "forwarded"),
    [
        ("1.34.9-gke.9999000", False),
        ("1.35.6-gke.1016999", False),
        ("1.35.6-gke.1017000", True),
        ("1.36.0-gke.1000000", False),
        ("1.36.0-gke.3251000", True),
        ("1.37.0-gke.1000", True),
    ],
)
def test_which_control_planes_forward_a_reports_description(version, forwarded):
    assert versions.at_least(version, *versions.DESCRIPTIONS_SINCE) is forwarded
