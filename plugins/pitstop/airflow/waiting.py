"""The one sensor and its trigger. Writes happen on a worker; the triggerer only ever reads."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta
from pkgutil import resolve_name
from typing import Any

from airflow.sdk import BaseSensorOperator, Context
from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import AirflowFailException, AirflowRescheduleException
from airflow.triggers.base import BaseTrigger, TriggerEvent

from pitstop.airflow import contexts
from pitstop.airflow.operators import accept_any_cluster, pull, tell, verdicts
from pitstop.clients.errors import Conflict, RateLimited, Unavailable
from pitstop.config import files
from pitstop.config.settings import Settings
from pitstop.model.errors import PitstopError
from pitstop.runtime.context import ClusterContext, LostClaim, Progress, utc_now

Check = Callable[..., Progress]

# `sync_to_async` has one thread for the whole triggerer, which one slow cluster would hold up. So each
# cluster has threads of its own, and its patrol never queues behind its waiting batches.
_THREADS: dict[tuple[str, bool], ThreadPoolExecutor] = defaultdict(
    lambda: ThreadPoolExecutor(8, "pitstop-check")
)
_REFUSALS = 3  # in a row wake the worker, which fails. One alone can come from a token that has just expired.
_UNIMPORTABLE = "unimportable"


class Wait(BaseSensorOperator):
    """Runs `step` until it is done, sleeping between tries until `wake_on` says that one is worth making.

    Deadlines are absolute and come from the step, which also decides what running out of time means.
    """

    ui_color = "#fef7e0"

    def __init__(
        self,
        *,
        step: Check,
        wake_on: Check | None = None,
        inputs: Mapping[str, tuple[str, str]] | None = None,
        given: Mapping[str, str] | None = None,
        interval: Callable[[Settings], timedelta] = lambda settings: settings.polling.interval,
        reread_after: timedelta | None = None,
        deferrable: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(mode="reschedule", **kwargs)
        self.step = step
        self.wake_on = wake_on or step
        self.inputs = inputs or {}
        self.reread_after = reread_after  # for a triggerer that cannot see the cluster file change
        self.given = dict(given or {})
        self.interval = interval
        self.deferrable = (
            conf.getboolean("pitstop", "deferrable", fallback=True) if deferrable is None else deferrable
        )
        accept_any_cluster(self)

    def execute(self, context: Context, event: dict[str, str] | None = None) -> None:
        if event and event.get("status") == _UNIMPORTABLE:
            self._fail_unimportable(context, event["note"])
        with verdicts(context):
            ctx = contexts.cluster_context(context)
            inputs = self.given | pull(context, self.inputs)
            try:
                progress = self.step(ctx, **inputs)
            except (Unavailable, Conflict) as error:
                progress = self._outlast(ctx, error)
        if progress.until is None:
            tell(context, progress.note)
            return
        self.log.info("%s", progress.note)
        interval = self.interval(ctx.settings)
        if not self.deferrable:
            raise AirflowRescheduleException(min(ctx.now() + interval, progress.until))
        trigger = CheckTrigger(
            check=self._check_name(context),
            site=contexts.pack(ctx),
            inputs=inputs,
            interval=interval.total_seconds(),
            until=progress.until.isoformat(),
            latest=(ctx.now() + self.reread_after).isoformat() if self.reread_after else None,
            fingerprint=files.fingerprint(ctx.pinned_config.path),
        )
        self.defer(trigger=trigger, method_name="execute")

    def _outlast(self, ctx: ClusterContext, error: Exception) -> Progress:
        """A rescheduled wait meets every passing failure on a worker, and would soon have no retry left."""
        limit = ctx.run.due_at + timedelta(seconds=self.timeout)
        with suppress(PitstopError, Unavailable):
            limit = ctx.claim().deadline
        if isinstance(error, RateLimited):
            return Progress(f"Waiting for the next minute's calls: {error}", ctx.now() + timedelta(minutes=1))
        if self.deferrable or ctx.now() >= limit:
            raise error
        return Progress(f"Cannot tell, so the wait goes on: {error}", limit)

    def _check_name(self, context: Context) -> str:
        """By which the triggerer imports it. Airflow gives each DAG file a module name that only it knows."""
        module, name = self.wake_on.__module__, getattr(self.wake_on, "__qualname__", "<unnamed>")
        if "<" in name or module == "__main__" or module.startswith("unusual_prefix_"):
            self._fail_unimportable(context, f"{name} is not at the top of an installed module")
        return f"{module}:{name}"

    def _fail_unimportable(self, context: Context, cause: str) -> None:
        note = f"The triggerer cannot import the check: {cause}. Install it there, or set deferrable=False."
        tell(context, note)
        raise AirflowFailException(note)


class CheckTrigger(BaseTrigger):
    """Polls a read-only check until it is done or its time is up. An error is never taken for an answer."""

    def __init__(
        self,
        check: str,
        site: dict[str, Any],
        inputs: dict[str, Any],
        interval: float,
        until: str,
        latest: str | None = None,
        fingerprint: str | None = None,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.check = check
        self.site = site
        self.inputs = inputs
        self.interval = interval
        self.until = until
        self.latest = latest
        self.fingerprint = fingerprint
        self._ctx: ClusterContext | None = None
        self._refusals = 0

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {
            name: getattr(self, name)
            for name in ("check", "site", "inputs", "interval", "until", "latest", "fingerprint")
        }
        return f"{type(self).__module__}.{type(self).__name__}", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        until = datetime.fromisoformat(self.until)
        last_note, threads = (
            None,
            _THREADS[self.site["file"]["data"]["name"], self.check.endswith(":has_work")],
        )
        try:
            await asyncio.get_running_loop().run_in_executor(threads, resolve_name, self.check)
        except Exception as error:  # a module can raise anything as it loads
            yield TriggerEvent({"status": _UNIMPORTABLE, "note": f"{self.check}: {error}"})
            return
        while (left := (until - utc_now()).total_seconds()) > 0:
            await asyncio.sleep(min(self.interval, left))
            progress = await asyncio.get_running_loop().run_in_executor(threads, self.ask, until)
            if progress.until is None:
                yield TriggerEvent({"status": "ready", "note": progress.note})
                return
            if progress.note != last_note:
                self.log.info("%s", progress.note)
            last_note, until = progress.note, progress.until
        yield TriggerEvent({"status": "expired", "note": last_note})

    def ask(self, until: datetime) -> Progress:
        changed = self.fingerprint and files.fingerprint(self.site["file"]["path"]) not in {
            None,
            self.fingerprint,
        }
        if changed or (self.latest and utc_now() >= datetime.fromisoformat(self.latest)):
            return Progress("It is time to read the cluster file again")
        try:
            self._ctx = self._ctx or contexts.unpack(self.site)
            progress: Progress = resolve_name(self.check)(self._ctx, **self.inputs)
        except LostClaim as error:
            return Progress(str(error))
        except Exception as error:
            if not isinstance(error, RateLimited):
                self._ctx = None  # start again from the connection, which a person may have mended
            self._refusals = 0 if isinstance(error, Unavailable | Conflict) else self._refusals + 1
            if self._refusals >= _REFUSALS:
                return Progress(str(error))
            return Progress(f"Cannot tell, so the wait goes on: {error}", until)
        self._refusals = 0
        return progress
