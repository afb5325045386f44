"""Setting and ending the stop switch, at once and on record, for the command and for the console."""

from collections.abc import Callable

from pitstop.clients.errors import Unavailable
from pitstop.model.errors import InputError, PitstopError
from pitstop.model.text import parse_until
from pitstop.runtime.context import ClusterContext
from pitstop.runtime.events import announce_action
from pitstop.state.audit import AuditRecord
from pitstop.state.ledger import Ledger, StopSwitch

Store = Callable[[AuditRecord], object]  # which says where the record went


def pause(
    ctx: ClusterContext,
    store: Store,
    reason: str,
    until: str | None,
    flag: str = "",
    *,
    uninstalled: bool = False,
) -> tuple[StopSwitch, str]:
    """Returns the pause that holds, which is the one that ends later, and what became of the audit record.

    In an error, `flag` begins a field's name.
    """
    if not 0 < len(reason.strip()) <= 1000:
        raise InputError(f"{flag}reason: should be from 1 to 1,000 characters")
    now = ctx.now()
    try:
        end = parse_until(until, now, ctx.policy.calendar.zone) if until else None
    except ValueError as error:
        raise InputError(f"{flag}until: {error}") from None
    if end and end <= now:
        raise InputError(f"{flag}until: {ctx.policy.local(end)} is not in the future")
    asked = StopSwitch(
        by=str(ctx.run.user), reason=reason.strip(), at=now, until=end, uninstalled=uninstalled
    )

    def pausing(ledger: Ledger) -> Ledger:
        earlier = ledger.paused(now)
        return ledger if earlier and earlier.outlasts(asked) else ledger.replace(stop_switch=asked)

    holds = ctx.ledger.update(pausing).stop_switch or asked
    summary = str(asked) if holds == asked else f"{asked}. An earlier pause ends later, and holds: {holds}"
    return holds, _put_on_record(ctx, store, "Paused", reason, summary)


def resume(ctx: ClusterContext, store: Store, reason: str) -> str | None:
    """Returns what became of its audit record; None if Pitstop was not paused."""
    if not ctx.paused():
        ctx.ledger.copy_of_switch.update(ctx.ledger.with_pause)  # an earlier try may have left the copy
        return None
    ctx.ledger.update(lambda ledger: ledger.replace(stop_switch=None))
    return _put_on_record(ctx, store, "Resumed", reason[:1000], f"{ctx.run.user} has resumed Pitstop")


def collect_records(ctx: ClusterContext, store: Store) -> None:
    """For the patrol: the switch may have been thrown on a machine that cannot reach the audit store."""
    if not (waiting := ctx.ledger.copy_of_switch.read().records):
        return
    for record in waiting:
        store(record)
    ctx.ledger.copy_of_switch.update(
        lambda switch: switch.replace(records=tuple(each for each in switch.records if each not in waiting))
    )


def _put_on_record(ctx: ClusterContext, store: Store, event: str, reason: str, summary: str) -> str:
    announce_action(ctx, [None], event, summary)
    record = AuditRecord(
        summary=summary,
        result="succeeded",
        run=ctx.run.model_copy(update={"action": ctx.run.ref.run_id, "reason": reason}),
        cluster=ctx.settings.name,
        cluster_file_sha256=ctx.pinned_config.sha256,
        mode=None,
        ended_at=ctx.now(),
        tasks=[],
    )
    try:
        stored = f"The audit record is {store(record)}"
    except Exception as error:  # the switch has been thrown, which matters more
        stored = f"The audit record could not be stored from here, so the patrol stores it: {error}"
    try:
        ctx.ledger.copy_of_switch.update(
            lambda switch: ctx.ledger.with_pause(switch).replace(records=(*switch.records, record))
        )
    except (PitstopError, Unavailable) as error:
        raise PitstopError(
            f"{summary}. That holds, but its copy outside the ledger was not written, so do it again: {error}"
        ) from None
    return stored
