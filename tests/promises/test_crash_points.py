"""Each flow's outside writes are listed by running it. Then it is broken at one of them, in each way."""

import itertools
import random
import threading

import pytest

from pitstop_sandbox.api.traffic import Reply
from tests.rig.flows import FLOWS, advance, assert_safe, prepared, run_to_rest, story

MISHAPS = ("dies before", "dies after", "loses the reply")
SEQUELS = ("retried", "abandoned")


def writes_of(rig, name):
    flow = prepared(rig, name)
    flow.start(rig)
    run_to_rest(rig)
    assert flow.is_done(rig), story(rig)
    assert_safe(rig)
    return rig.writes()


def crash(rig, name, number, mishap, sequel):
    """Returns whether the flow made that many writes: a wait that ends sooner can save one."""
    flow, count = prepared(rig, name), itertools.count()

    def match(request):
        return request.is_write and next(count) == number

    if mishap == "loses the reply":
        struck = threading.Event()
        rig.box.intercept(match, status=504, forward=True, after=lambda _: struck.set())
    else:
        struck = rig.kill(match, when=mishap.removeprefix("dies "))

    def move(run):
        before = struck.is_set()
        moved = advance(run)
        if sequel == "abandoned" and struck.is_set() and not before:
            run.marked = "failed"
        return moved

    try:
        flow.start(rig)
        run_to_rest(rig, move)
        assert_safe(rig)
        assert (sequel == "abandoned" and struck.is_set()) or flow.is_done(rig)
    except (AssertionError, TimeoutError) as error:
        where = [f"{each.method} {each.path}" for each in rig.writes()][number : number + 1]
        error.add_note(f"crash(rig, {name!r}, {number}, {mishap!r}, {sequel!r}), at {where}\n{story(rig)}")
        raise
    return struck.is_set()


@pytest.mark.parametrize("name", ["maintenance", "report", "gate"])
def test_a_sample_of_crash_points(rig, name):
    chance, size = random.Random(name), len(writes_of(rig, name))
    for sequel in SEQUELS:
        assert crash(rig, name, chance.randrange(size * 3 // 4), chance.choice(MISHAPS), sequel)


@pytest.mark.soak
@pytest.mark.parametrize(("name", "mishap", "sequel"), list(itertools.product(FLOWS, MISHAPS, SEQUELS)))
def test_every_crash_point(rig, record_property, name, mishap, sequel):
    size = len(writes_of(rig, name))
    struck = sum(crash(rig, name, number, mishap, sequel) for number in range(size))
    record_property("crash points", struck)
    assert struck >= size * 3 // 4


@pytest.mark.soak
def test_a_change_of_state_whose_reply_is_lost_is_not_made_again(rig):
    flow = prepared(rig, "upgrade")
    rig.box.intercept(
        lambda request: request.method == "PUT" and "/configmaps/" in request.path,
        rewrite=lambda request, reply: Reply(504, b"") if reply.status == 200 else reply,
        times=None,
    )
    flow.start(rig)
    run_to_rest(rig)
    assert flow.is_done(rig), story(rig)
    assert_safe(rig)
