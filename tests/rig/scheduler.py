"""Airflow's scheduler and triggerer in miniature, for tests that stop a run between two tasks.

It runs the shipped DAGs, operators and trigger as they are, one move at a time and in one thread.
tests/dags checks the same graphs against Airflow itself.
"""

import copy
import itertools
import json
import time
from collections import defaultdict
from datetime import datetime
from types import SimpleNamespace

from airflow.sdk.configuration import conf as airflow_conf
from airflow.sdk.definitions.param import process_params
from airflow.sdk.exceptions import (
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSkipException,
    DownstreamTasksSkipped,
    TaskAwaitingInput,
    TaskDeferred,
)

from pitstop.airflow.record import MARKERS
from pitstop.clients.errors import Conflict, Unavailable
from pitstop.model.reasons import Reason
from pitstop.runtime.context import utc_now
from pitstop.status.outcomes import RunOutcome

FAILED = {"failed", "upstream_failed"}
ENDED = {"success", "skipped", *FAILED}


_FORMS = {}  # checking a form against its schema takes longer than most tasks do


class Killed(BaseException):
    """The worker died. No handler in the product can catch it."""


class Scheduler:
    def __init__(self, dags):
        self.dags = dags
        self.runs = {}
        self._numbers = itertools.count(1)
        self.patience = 30  # seconds
        self.answers = True  # whether Airflow's API does

    def start(self, dag_id, run_id=None, *, scheduled=False, due_at=None, user="ada", **conf):
        kind = "scheduled" if scheduled else "manual"
        run_id = run_id or f"{kind}__{next(self._numbers)}"
        run = DagRun(
            self, self.dags[dag_id], run_id, kind, due_at or utc_now(), None if scheduled else user, conf
        )
        return self.runs.setdefault((dag_id, run_id), run)

    def drive(self, runs, until, what, move=lambda run: run.move()):
        """Give each of `runs()` a move in turn."""
        deadline = time.monotonic() + self.patience
        while not until():
            if time.monotonic() > deadline:
                raise TimeoutError("\n".join([f"Waiting for {what}", *map(repr, self.runs.values())]))
            if not any([move(run) for run in runs()]):  # noqa: C419 - every run gets its move
                time.sleep(0.05)


class DagRun:
    def __init__(self, scheduler, dag, run_id, run_type, run_after, user, conf):
        self.scheduler = scheduler
        self.dag = dag
        self.dag_id = dag.dag_id
        self.run_id = run_id
        self.run_type = run_type
        self.run_after = run_after
        self.triggering_user_name = user
        self.conf = conf
        self.clear_number = 0
        self.states = dict.fromkeys(task.task_id for task in dag.topological_sort())
        self.xcoms = {}
        self.task_state = defaultdict(TaskStateStore)  # by task id
        self.children = []
        self.question = None
        self.marked = None
        self.waits = {}  # task id: (its trigger, when that expires)
        self.notes = []  # all that the triggerer logged
        self.waiting_codes = []  # and the code of each of its polls
        self._tries = dict.fromkeys(self.states, 0)

    def __repr__(self):
        said = [f"  {task} {state}: {self.note(task)}" for task, state in self.states.items() if state]
        return "\n".join([f"{self.dag_id}/{self.run_id}", *said, *self.notes[-1:]])

    @property
    def state(self):
        if self.marked or not set(self.states.values()) <= ENDED:
            return self.marked or "running"
        return "failed" if FAILED & {self.states[task.task_id] for task in self.dag.leaves} else "success"

    @property
    def record(self):
        return next(value for (_, key), value in self.xcoms.items() if key == "audit_record")

    @property
    def codes(self):
        """Those of its tasks, as its audit record has them."""
        return {task["code"] for task in self.record["tasks"]}

    @property
    def ending(self):
        """As its graph shows it."""
        lit = [ending for ending, task in MARKERS.items() if self.states[task] == "success"]
        assert len(lit) <= 1
        return lit[0] if lit else RunOutcome.FAILED

    @property
    def waits_for(self):
        return self.waiting_codes[-1]

    @property
    def family(self):
        return [self, *(run for child in self.children for run in child.family)]

    @property
    def retries(self):
        return sum(self._tries.values())

    def note(self, task_id):
        return self.xcoms.get((task_id, "note"))

    def code(self, task_id):
        return self.xcoms.get((task_id, "code"))

    def tasks(self, state):
        """Without those that only show the outcome, which `ending` reads."""
        return [
            task for task, found in self.states.items() if found == state and task not in MARKERS.values()
        ]

    def assert_path(self, succeeded, failed=()):
        """Every task's state: these succeeded, these failed, and each of the others was skipped."""
        expected = dict.fromkeys(self.states, "skipped") | dict.fromkeys(succeeded, "success")
        markers = {task: state for task, state in self.states.items() if task in MARKERS.values()}
        assert self.states == expected | dict.fromkeys(failed, "failed") | markers, self

    def finish(self):
        """Run to the end, with the runs that this one starts."""
        self._drive(lambda: all(run.state != "running" for run in self.family), "the end", family=True)
        return self

    def through(self, task_id):
        """Run this run alone, and stop just after the task, and any that only show its outcome."""
        last = {task_id} | self.dag.get_task(task_id).downstream_task_ids.intersection(MARKERS.values())
        return self._drive(lambda: all(self.states[each] in ENDED for each in last), task_id)

    def until_waiting(self, task_id):
        """Stop once the task waits, for its trigger or for a person."""
        self._drive(lambda: self.states[task_id] in {"deferred", "awaiting_input", *ENDED}, task_id)
        assert self.states[task_id] not in ENDED, self
        return self

    def poll(self, times=3):
        for _ in range(times):
            self.move()
        return self

    def answer(self, option, user="grace"):
        """With no user, it is the default that Airflow applies when time runs out."""
        (task_id,) = self.tasks("awaiting_input")
        event = {
            "chosen_options": [option],
            "params_input": {},
            "responded_at": utc_now(),
            "responded_by_user": user and {"id": user, "name": user},
        }
        self._execute(self.dag.get_task(task_id), "execute_complete", event=event)
        return self

    def clear(self, task_id, downstream=True):
        task = self.dag.get_task(task_id)
        for each in {task_id} | (task.get_flat_relative_ids() if downstream else set()):
            self.states[each], self._tries[each] = None, 0
            self.waits.pop(each, None)
        self.marked = None
        self.clear_number += 1
        return self

    def mark_success(self, task_id):
        self.states[task_id] = "success"
        return self

    def forget(self):
        """Lose every XCom, and give each task all its retries again."""
        self.xcoms.clear()
        self._tries = dict.fromkeys(self.states, 0)

    def delete(self):
        self.marked = "deleted"
        del self.scheduler.runs[self.dag_id, self.run_id]

    def move(self):
        """Run one task or poll one trigger. Returns whether anything came of it."""
        if self.marked:
            return False
        for task in self.dag.topological_sort():
            if self.states[task.task_id] is None and (verdict := self._verdict(task)):
                if verdict != "run":
                    self.states[task.task_id] = verdict
                elif task.is_mapped:
                    self._launch(task)
                else:
                    self.xcoms = {key: value for key, value in self.xcoms.items() if key[0] != task.task_id}
                    self._execute(task, "execute")
                return True
        return any(map(self._poll, list(self.waits)))

    def _drive(self, until, what, family=False):
        self.scheduler.drive(lambda: self.family if family else [self], until, what)
        return self

    def _verdict(self, task):
        before = {self.states[each] for each in task.upstream_task_ids}
        if not before <= ENDED:
            return None
        unlit = (self.xcoms.get((each, "skipmixin_key"), {}) for each in task.upstream_task_ids)
        if any(task.task_id in each.get("skipped", ()) for each in unlit):
            return "skipped"
        if task.trigger_rule == "all_failed":
            return "run" if before <= FAILED else "skipped"
        if task.trigger_rule == "all_done":
            return "run"
        if before & FAILED:
            return "upstream_failed"
        runs = {
            "all_success": "skipped" not in before,
            "none_failed_min_one_success": "success" in before,
            "none_failed": True,
        }[task.trigger_rule]
        return "run" if runs else "skipped"

    def _launch(self, task):
        (planner,) = task.upstream_task_ids
        launches = self.xcoms.get((planner, "return_value")) or []
        for launch in launches:
            dag_id = (task.partial_kwargs | launch)["trigger_dag_id"]
            user = self.triggering_user_name
            child = self.scheduler.start(dag_id, launch["trigger_run_id"], user=user, **launch["conf"])
            self.children += [] if child in self.children else [child]
        self.states[task.task_id] = "success" if launches else "skipped"

    def _poll(self, task_id):
        trigger, until = self.waits[task_id]
        progress = trigger.ask(until)
        reason = Reason.of(progress.note)
        self.notes += [] if self.notes[-1:] == [reason.text] else [reason.text]
        self.waiting_codes.append(reason.code)
        if progress.until and utc_now() < progress.until:
            self.waits[task_id] = trigger, progress.until
            return False
        del self.waits[task_id]
        self._execute(self.dag.get_task(task_id), "execute")
        return self.states[task_id] != "deferred"

    def _execute(self, task, method, **arguments):
        task_id, task = task.task_id, copy.copy(task)
        task._lock_for_execution = True
        ti = TaskInstance(self, task)

        context = {
            "ti": ti,
            "task_instance": ti,
            "task": task,
            "dag": self.dag,
            "dag_run": self,
            "params": self._params(task),
            "task_state_store": self.task_state[task_id],
        }
        state = "success"
        try:
            result = getattr(task, method)(context, **arguments)
            if isinstance(result, list):
                ti.xcom_push("return_value", result)
        except DownstreamTasksSkipped as skipping:
            self.states |= {each if isinstance(each, str) else each[0]: "skipped" for each in skipping.tasks}
        except TaskDeferred as deferral:
            trigger = type(deferral.trigger)(**_through_json(deferral.trigger.serialize()[1]))
            self.waits[task_id] = trigger, datetime.fromisoformat(trigger.until)
            state = "deferred"
        except TaskAwaitingInput as waiting:
            self.question = SimpleNamespace(subject=task.subject, body=task.body, timeout=waiting.timeout)
            state = "awaiting_input"
        except AirflowRescheduleException:
            state = None
        except AirflowSkipException:
            state = "skipped"
        except AirflowFailException:
            state = "failed"
        except (Killed, Unavailable, Conflict):  # any other error is a bug, and fails the test
            self._tries[task_id] += 1
            state = None if self._tries[task_id] <= task.retries else "failed"
        if state == "success" and airflow_conf.getboolean("state_store", "clear_on_success"):
            del self.task_state[task_id]
        self.states[task_id] = state

    def _params(self, task):
        key = self.dag_id, type(task), repr(self.conf)
        if key not in _FORMS:
            # Airflow writes the conf into the Param objects, which no two real tasks share.
            forms = [SimpleNamespace(params=copy.deepcopy(each.params)) for each in (self.dag, task)]
            _FORMS[key] = process_params(*forms, self.conf, suppress_exception=False)
        return copy.deepcopy(_FORMS[key])


class TaskStateStore:
    """It outlasts a task's retries and clears, as Airflow's does."""

    def __init__(self):
        self._values = {}

    def get(self, key, default=None):
        return self._values.get(key, default)

    def set(self, key, value, *, retention=None):
        self._values[key] = _through_json(value)


class TaskInstance:
    id = None
    map_index = -1

    def __init__(self, run, task):
        self._run = run
        self.task = task
        self.try_number = run._tries[task.task_id] + 1
        self.task_id = task.task_id
        self.dag_id = run.dag_id

    def xcom_push(self, key, value):
        self._run.xcoms[self.task_id, key] = _through_json(value)

    def xcom_pull(self, task_ids, key, default=None, map_indexes=None):
        return self._run.xcoms.get((task_ids, key), default)

    def get_task_states(self, dag_id, run_ids):
        return {self._run.run_id: {task: state for task, state in self._run.states.items() if state}}


def _through_json(value):
    return json.loads(json.dumps(value))
