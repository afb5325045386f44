"""Whether a pool's replicas can get out of the way of its upgrade."""

import pytest

from pitstop.model.fleet import Fleet
from pitstop.model.selectors import Selector
from pitstop.model.workloads import Controller, DisruptionBudget, Pod, Ref
from pitstop.rules.drain import stopping
from tests.rig.fleets import node, settings

SERVE = Ref("Deployment", "ml", "serve")


@pytest.mark.parametrize(
    ("placed", "allowed", "gpus", "refused"),
    [
        ("ab", 1, 1, False),
        ("aabb", 1, 1, True),
        ("aa", 1, 1, True),
        ("aabb", 2, 1, False),
        ("aabb", 1, 0, False),
    ],
)
def test_each_nodes_replicas_must_be_free_to_go_together(placed, allowed, gpus, refused):
    pods = tuple(
        Pod("ml", f"serve-{n}", name, uid=str(n), owner=SERVE, gpus=gpus) for n, name in enumerate(placed)
    )
    budget = DisruptionBudget("ml", "serve", Selector(()), allowed)
    fleet = Fleet({name: node(name, None) for name in "ab"}, pods, {SERVE: Controller(SERVE)}, (budget,))
    assert bool(stopping.pool_refusal(fleet, ["a", "b"], settings().policy)) is refused
