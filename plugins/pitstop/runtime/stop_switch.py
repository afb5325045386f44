"""Setting and ending the stop switch, at once and on record, for the command and for the console."""

from collections.abc import Callable

from pitstop.model.errors import InputError
from pitstop.model.text import parse_until
from pitstop.runtime.context import ClusterContext
from pitstop.runtime.events import announce_action
from pitstop.state.audit import AuditRecord
from pitstop.state.ledger import GlobalPause

Store = Callable[[AuditRecord], object]  # which says where the record went


def pause(
    ctx: ClusterContext, store: Store, reason: str, until: str | None, flag: str = ""
) -> tuple[GlobalPause, str]:
    """Returns the switch, and what became of its audit record. In an error, `flag` begins a field's name."""
    if not 0 < len(reason.strip()) <= 1000:
        raise InputError(f"{flag}reason: should be from 1 to 1,000 characters")
    now = ctx.now()
    try:
        end = parse_until(until, now, ctx.policy.calendar.zone) if until else None
    except ValueError as error:
        raise InputError(f"{flag}until: {error}") from None
    if end and end <= now:
        raise InputError(f"{flag}until: {ctx.policy.local(end)} is not in the future")
    switch = GlobalPause(by=str(ctx.run.user), reason=reason.strip(), at=now, until=end)
    ctx.ledger.update(lambda ledger: ledger.replace(standstill=switch))
    return switch, _put_on_record(ctx, store, "Paused", reason, str(switch))


def resume(ctx: ClusterContext, store: Store, reason: str) -> str | None:
    """Returns what became of its audit record; None if Pitstop was not paused."""
    if not ctx.paused():
        return None
    ctx.ledger.update(lambda ledger: ledger.replace(standstill=None))
    return _put_on_record(ctx, store, "Resumed", reason[:1000], f"{ctx.run.user} has resumed Pitstop")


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
        return f"The audit record is {store(record)}"
    except Exception as error:  # the switch has been thrown, which matters more
        return f"The audit record could not be stored: {error}"
