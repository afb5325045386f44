"""Operators, approvers, reasons, and runs that share a name."""

from datetime import timedelta

import pytest

from pitstop.config.people import Approvals
from tests.rig.faults import GPU
from tests.rig.pager import PAGED
from tests.rig.scenarios import CLEAR, NEVER, PAIR
from tests.rig.upgrades import MINOR, day

FORMS = {
    "batch": lambda rig, **form: rig.batch("gpu-0", **form),
    "night": lambda rig, **form: rig.night(**form),
    "report": lambda rig, **form: rig.report("gpu-0", **form),
    "triage": lambda rig, **form: rig.triage("gpu-1", **form),
    "return": lambda rig, **form: rig.recover("return_to_service", "gpu-0", **form),
    "retry": lambda rig, **form: rig.recover("retry_report", "gpu-0", **form),
    "reset": lambda rig, **form: rig.recover("reset_breaker", **form),
    "freeze": lambda rig, **form: rig.gate(action="add_freeze", first_day=day(3), **form),
    "upgrade": lambda rig, **form: rig.upgrade(**form),
}


def first_note(run):
    return run.note(run.dag.roots[0].task_id)


def trip_breaker(rig, **settings):
    rig.load(GPU | {"count": 4}, settings=settings)
    for number in range(4):
        rig.box.inject_fault(f"gpu-{number}", xid=79)
    rig.patrol()
    assert rig.fault_history().trip


def test_only_an_operator_may_start_a_run_that_changes_the_cluster(rig):
    rig.load(PAIR, offered=[MINOR], settings={"operators": ["grace"]})
    rig.box.inject_fault("gpu-1", xid=48)
    for name, start in FORMS.items():
        run = start(rig, user="mallory").finish()
        assert (run.state, "operators" in first_note(run)) == ("failed", True), name
        assert "operators" not in first_note(start(rig, user="mallory", dry_run=True).finish()), name
    assert (
        rig.recover("reset_breaker", user="mallory", planned_by="gke_patrol__sandbox/1").finish().state
        == "failed"
    )
    assert rig.writes() == []


def test_an_operators_run_and_the_schedules_go_through_with_their_children(rig):
    rig.load(PAIR, settings={"operators": "grace"})
    rig.night(user="grace", nodes=["gpu-0"]).finish()
    rig.scheduler.start(
        "gke_patrol__sandbox", scheduled=True, due_at=rig.now() - timedelta(minutes=1)
    ).finish()
    assert rig.box.maintained() == {"gpu-0", "gpu-1"}


def test_a_reason_of_only_spaces_is_refused(rig):
    rig.load(PAIR, offered=[MINOR])
    for name in FORMS.keys() - {"night", "report"}:
        run = FORMS[name](rig, reason=" \t\N{NO-BREAK SPACE}").finish()
        assert (run.state, "reason" in first_note(run)) == ("failed", True), name
    assert rig.writes() == []


@pytest.mark.parametrize("answer", ["Approve", "Reject"])
def test_in_approve_a_reset_of_the_breaker_asks_first(rig, answer):
    trip_breaker(rig, mode="approve")
    run = rig.recover("reset_breaker").until_waiting("request_approval")
    assert rig.fault_history().trip
    assert run.answer(answer).finish().state == "success"
    assert (rig.fault_history().trip is None, run.record["approvals"][0]["by"]) == (
        answer == "Approve",
        "grace",
    )


def test_marking_its_first_task_successful_resets_nothing(rig):
    trip_breaker(rig, mode="approve")
    rig.recover("reset_breaker").mark_success("open_recovery").through("reset_breaker")
    assert rig.fault_history().trip


def test_answers_that_do_not_count_spend_no_retry(rig):
    rig.load(PAIR, settings={"mode": "approve", "approvals": {"approvers": "grace"}})
    run = rig.batch("gpu-0").until_waiting("request_approval")
    for _ in range(8):
        run.answer("Approve", "mallory")
    assert (run.answer("Approve").finish().state, run.retries, rig.box.maintained()) == (
        "success",
        0,
        {"gpu-0"},
    )


@pytest.mark.parametrize(("max_out", "needs"), [(9, "reset_breaker"), (3, "max_out")])
def test_the_breakers_advice_to_a_fourth_report_works(rig, max_out, needs):
    rig.load(
        GPU | {"count": 4}, timing={"repair": NEVER}, settings={"faults": {"breaker": {"max_out": max_out}}}
    )
    for number in range(3):
        rig.report(f"gpu-{number}").through("open_report")
    refusal = first_note(rig.report("gpu-3").finish())
    assert ("reset_breaker" in refusal, needs in refusal) == (True, True)

    rig.recover("reset_breaker").finish()
    rig.configure(faults={"breaker": {"max_out": 9}})
    assert rig.report("gpu-3").through("open_report").states["open_report"] == "success"


@pytest.mark.soak
def test_runs_of_one_name_each_do_their_own_work(rig):
    rig.load({"name": "gpu"}, {"name": "other"}, {"name": "third"} | CLEAR)
    first = rig.batch("gpu", run_id="INC-7").finish()
    report = rig.report("gpu", run_id="INC-7").through("cordon_node")
    first.delete()
    again = rig.batch("other", run_id="INC-7").finish()
    assert (report.finish().state, [each["node"] for each in rig.box.cloud.reported]) == ("success", ["gpu"])
    assert (list(again.record["batches"][0]["nodes"]), rig.box.maintained()) == (["other"], {"gpu", "other"})
    rig.assert_clean()


def test_only_an_approver_who_did_not_ask_for_it_can_approve(rig):
    rig.load(
        PAIR,
        settings={"mode": "approve", "approvals": {"approvers": ["ada", "grace"], "self_approval": False}},
    )
    run = rig.batch("gpu-0")
    for user in ("mallory", "ada"):
        run.until_waiting("request_approval").answer("Approve", user)
        assert (user in run.note("request_approval"), rig.cordoned()) == (True, set())
    run.until_waiting("request_approval").answer("Approve", "grace").finish()
    assert (rig.box.maintained(), run.record["approvals"][0]["by"]) == ({"gpu-0"}, "grace")


def test_without_approvers_only_the_operators_approve(rig, pager):
    rig.load(PAIR, settings={"mode": "approve", "operators": ["ada", "grace"]} | PAGED)
    run = rig.batch("gpu-0").until_waiting("request_approval")
    assert ("grace" in run.question.body, "grace" in pager.message("ApprovalNeeded")) == (True, True)
    assert run.answer("Approve", "mallory").states["request_approval"] == "awaiting_input"
    run.answer("Approve", "grace").finish()
    assert (rig.box.maintained(), run.record["approvals"][0]["by"]) == ({"gpu-0"}, "grace")


@pytest.mark.parametrize(
    ("approvers", "operators", "allowed"),
    [((), (), {"ada", "grace"}), ((), ("ada",), {"ada"}), (("grace",), ("ada",), {"grace"})],
)
def test_named_approvers_come_before_the_operators(approvers, operators, allowed):
    rules = Approvals(approvers=approvers).defaulting_to(operators)
    assert {user for user in ("ada", "grace") if not rules.why_not(user, user, None)} == allowed
