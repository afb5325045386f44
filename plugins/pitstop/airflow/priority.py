"""Which tasks go first when Airflow is short of worker slots."""

from typing import Any

from airflow.task.priority_strategy import PriorityWeightStrategy

from pitstop.model.runs import PATROL_PREFIX, TRIAGE_DAG
from pitstop.state.operation_types import OperationType

# A task's own `priority_weight`. Work that holds nodes goes before work that would take more.
NEW_WORK, UNDER_WAY, CLEAN_UP = 10, 100, 500
URGENT = 1000  # is added to that in the patrol, in triage and in a last call


class UrgentFirst(PriorityWeightStrategy):
    """A last call runs in the same DAG as planned maintenance, so only its run can tell them apart."""

    def get_weight(self, ti: Any) -> int:
        by_dag = ti.dag_id == TRIAGE_DAG or ti.dag_id.startswith(PATROL_PREFIX)
        last_call = (ti.run_id or "").split("__")[1:2] == [OperationType.LAST_CALL]
        return int(ti.task.priority_weight) + URGENT * (by_dag or last_call)


RULE = f"{UrgentFirst.__module__}.{UrgentFirst.__name__}"
