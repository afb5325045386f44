"""A wait wakes a worker only when the worker has something to do."""

from datetime import timedelta


def test_an_alert_that_could_not_be_noted_in_the_history_wakes_no_worker_again(rig):
    rig.load({"name": "gpu", "serial_log": "off"})
    run = rig.batch("gpu").until_waiting("verify_health")
    rig.box.intercept(
        lambda request: request.is_write and "history" in str(request.body["metadata"]),
        status=403,
        times=None,
    )
    rig.advance(timedelta(minutes=6))
    run.poll(2)
    assert ([reason for reason, _ in rig.alerts()], rig.history().notices) == (["VerificationBlocked"], ())
    trigger, until = run.waits["verify_health"]
    assert not trigger.ask(until).done
