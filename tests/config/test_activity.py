"""The keys under `activity`."""

import pytest
from pydantic import ValidationError

from pitstop.config.activity import Activity


@pytest.mark.parametrize("metric", ["100 * busy", 'busy{a="1"} or idle{a="1"}', "avg(busy)", 'busy{a="1"'])
def test_a_metric_that_cannot_be_narrowed_to_one_cluster_is_refused(metric):
    with pytest.raises(ValidationError):
        Activity(source="managed_prometheus", metric=metric)
