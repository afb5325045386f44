"""A state machine over the ledger: the shipped steps, in any order, on the sandbox's Kubernetes."""

import contextlib
import itertools

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from pitstop.airflow import contexts
from pitstop.batch import admit, cordon, release
from pitstop.config import files
from pitstop.maintenance import batch_form
from pitstop.model.errors import PitstopError, StandDown
from pitstop.model.runs import BATCH_DAG, Run, RunRef, RunState
from pitstop.patrol import cleanup
from pitstop.runtime.context import ClusterContext

NODES, BUDGET = [f"gpu-{number}" for number in range(4)], 2
STEPS = (admit.claim_budget, cordon.cordon_nodes, release.release_nodes)


class Machine(RuleBasedStateMachine):
    def __init__(self, rig):
        super().__init__()
        self.rig = rig.load({"name": "gpu", "count": len(NODES)}, budget=BUDGET)
        self.contexts, self.ended, self.theirs = [], set(), set()
        self.numbers = itertools.count()

    def context(self, dag_id, nodes=()):
        file = files.load(self.rig.file)
        ref = RunRef(dag_id=dag_id, run_id=f"run-{next(self.numbers)}")
        run = Run(ref=ref, due_at=self.rig.now(), nodes=tuple(nodes), reason="a test")
        return ClusterContext(file, file, run, contexts.AirflowClients(file.settings), self.state)

    def state(self, ref):
        return RunState.FAILED if ref in self.ended else RunState.ALIVE

    @rule(nodes=st.sets(st.sampled_from(NODES), min_size=1, max_size=2), steps=st.integers(0, 2))
    def start(self, nodes, steps):
        self.contexts.append(ctx := self.context(BATCH_DAG, sorted(nodes)))
        for step in (batch_form.open_batch, *STEPS[:steps]):
            with contextlib.suppress(PitstopError, StandDown):
                step(ctx)

    @precondition(lambda self: self.contexts)
    @rule(number=st.integers(1, 4), step=st.sampled_from(STEPS))
    def take_any_step(self, number, step):
        ctx = self.contexts[-number % len(self.contexts)]
        before = self.rig.ledger(), len(self.rig.writes())
        with contextlib.suppress(PitstopError, StandDown):
            step(ctx)
        others = [each for each in before[0].claims.values() if each.owner != ctx.run.ref]
        assert others == [each for each in self.rig.ledger().claims.values() if each.owner != ctx.run.ref]
        assert before[0].owned_by(ctx.run.ref) or len(self.rig.writes()) == before[1]

    @precondition(lambda self: self.contexts)
    @rule(number=st.integers(1, 4))
    def end_a_run(self, number):
        self.ended.add(self.contexts[-number % len(self.contexts)].run.ref)

    @rule(name=st.sampled_from(NODES))
    def cordon_by_hand(self, name):
        if name not in self.rig.cordoned():
            self.rig.box.kube.patch_node(name, {"spec": {"unschedulable": True}})
            self.theirs.add(name)

    @rule()
    def settle(self):
        alive = [each for each in self.rig.ledger().claims.values() if each.owner not in self.ended]
        cleanup.settle_abandoned(self.context("gke_patrol__sandbox"))
        assert list(self.rig.ledger().claims.values()) == alive

    @invariant()
    def each_node_has_one_owner_within_the_budget(self):
        held = [name for each in self.rig.ledger().live for name in each.nodes]
        assert len(held) == len(set(held))
        assert len(set(held) - self.theirs) <= BUDGET
        assert self.theirs <= self.rig.cordoned() <= self.theirs.union(held)

    def teardown(self):
        self.ended |= {ctx.run.ref for ctx in self.contexts}
        self.settle()
        self.rig.assert_clean(cordoned=self.theirs)


@pytest.mark.parametrize("examples", [3, pytest.param(150, marks=pytest.mark.soak)])
def test_any_order_of_steps_keeps_the_ledger_true(rig, examples):
    chosen = settings(
        max_examples=examples,
        stateful_step_count=20,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Machine(rig), settings=chosen)
