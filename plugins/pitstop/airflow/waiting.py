"""The one sensor and its trigger. A check never writes: in the triggerer, its clients refuse to."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from pkgutil import resolve_name
from typing import Any

from airflow.sdk import BaseSensorOperator, Context
from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import (
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSensorTimeout,
    AirflowSkipException,
)
from airflow.triggers.base import BaseTrigger, TriggerEvent

from pitstop.airflow import contexts
from pitstop.airflow.operators import ClusterOperator, tell, verdicts
from pitstop.clients import permit
from pitstop.clients.errors import Conflict, RateLimited, Unavailable
from pitstop.config import files
from pitstop.config.settings import Settings
from pitstop.model.errors import GaveUp, PitstopError, StandDown
from pitstop.model.reasons import Code
from pitstop.model.runs import PATROL_PREFIX
from pitstop.patrol.node_watch import NodeWatch, keep_watching, shared_watches
from pitstop.runtime.context import ClusterContext, Progress, utc_now

__all__ = ["Wait"]

Check = Callable[..., Progress]

# `sync_to_async` has one thread for the whole triggerer, which one slow cluster would hold up. So each
# cluster has threads of its own, and its patrol never queues behind its waiting batches.
_THREADS: dict[tuple[str, bool], ThreadPoolExecutor] = defaultdict(
    lambda: ThreadPoolExecutor(8, "pitstop-check")
)
# A token that has just expired is refused once, so only several refusals in a row wake the worker to fail.
_REFUSALS = 3
_LEAST_PAUSE = 1  # second between news from the watch and the scan, so that a storm of news makes few scans
_UNIMPORTABLE = "unimportable"


class Wait(ClusterOperator, BaseSensorOperator):
    """Runs `step` until it is done. The triggerer polls it, and wakes a worker when it ends or would write.

    The step sets its own deadlines, and decides what running out of time means.

    :param timeout: a further limit, from the task's start. Unlike other sensors it has none by default, as a
        repair can take weeks. `soft_fail` turns that limit, and a step that gives up, into a skip.
    :param wake_on: for a step of a team's own: what the triggerer polls in its place.
    """

    ui_color = "#fef7e0"

    def __init__(
        self,
        *,
        step: Check,
        wake_on: Check | None = None,
        interval: Callable[[Settings], timedelta] = lambda settings: settings.polling.interval,
        reread_after: timedelta | None = None,
        deferrable: bool | None = None,
        timeout: timedelta | float | None = None,
        **kwargs: Any,
    ) -> None:
        limit: dict[str, Any] = {} if timeout is None else {"timeout": timeout}
        super().__init__(mode="reschedule", **limit, **kwargs)
        self.step = step
        self.wake_on = wake_on or step
        self.reread_after = reread_after  # for a triggerer that cannot see the cluster file change
        self.interval = interval
        self.times_out = timeout is not None
        self.deferrable = (
            conf.getboolean("pitstop", "deferrable", fallback=True) if deferrable is None else deferrable
        )
        self.document(step)

    def execute(
        self, context: Context, event: dict[str, str] | None = None, began: str | None = None
    ) -> None:
        try:
            self._try(context, event or {}, began)
        except (AirflowFailException, AirflowSensorTimeout) as error:
            if self.soft_fail or self.never_fail:
                raise AirflowSkipException(str(error)) from None
            raise

    def _try(self, context: Context, event: dict[str, str], began: str | None) -> None:
        # A check that has been renamed since the task was deferred is simply deferred again, by its new name.
        if event.get("status") == _UNIMPORTABLE and event["check"] == self._check_name(context):
            self._fail_unimportable(context, event["note"])
        with verdicts(context):
            ctx, arguments = contexts.cluster_context(context), self.arguments(context)
            start = self._start(context, began, ctx.now()) if self.times_out else None
            try:
                progress = self.step(ctx, **arguments)
            except (Unavailable, Conflict) as error:
                progress = self._outlast(ctx, error)
        if progress.until is None:
            tell(context, progress.note)
            return
        self.log.info("%s", progress.note)
        now, interval = ctx.now(), self.interval(ctx.settings)
        limit = start + timedelta(seconds=self.timeout) if start else None
        if limit and now >= limit:
            tell(context, note := Code.OUT_OF_TIME.because(f"The task's timeout has passed. {progress.note}"))
            raise AirflowSensorTimeout(note)
        if not self.deferrable:
            raise AirflowRescheduleException(min(filter(None, [now + interval, progress.until, limit])))
        latest = min(
            filter(None, [limit, now + self.reread_after if self.reread_after else None]), default=None
        )
        trigger = CheckTrigger(
            check=self._check_name(context),
            site=contexts.pack(ctx),
            inputs=arguments,
            interval=interval.total_seconds(),
            until=progress.until.isoformat(),
            latest=latest.isoformat() if latest else None,
            fingerprint=files.fingerprint(ctx.pinned_config.path),
        )
        self.defer(
            trigger=trigger, method_name="execute", kwargs={"began": start.isoformat()} if start else None
        )

    def _start(self, context: Context, began: str | None, now: datetime) -> datetime:
        """When this wait began, before any deferral or rescheduling."""
        if began:
            return datetime.fromisoformat(began)
        return (None if self.deferrable else context["ti"].get_first_reschedule_date(context)) or now

    def _outlast(self, ctx: ClusterContext, error: Exception) -> Progress:
        """A rescheduled wait meets every passing failure on a worker, and would soon have no retry left."""
        limit = ctx.run.due_at + timedelta(seconds=self.timeout)
        with suppress(PitstopError, Unavailable):
            limit = ctx.claim().deadline
        if isinstance(error, RateLimited):
            return Progress(f"Waiting for the next minute's calls: {error}", ctx.now() + timedelta(minutes=1))
        if self.deferrable or ctx.now() >= limit:
            raise error
        return Progress(Code.CANNOT_TELL.because(f"Cannot tell, so the wait goes on: {error}"), limit)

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


class _NeedsWorker(Exception):
    pass


def _refuse_to_write() -> None:
    raise _NeedsWorker("The check wants to change something, which only a worker may do")


class CheckTrigger(BaseTrigger):
    """Polls a check until it is done, would write, or runs out. An error is never taken for an answer."""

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
        patrols = self.site["run"]["ref"]["dag_id"].startswith(PATROL_PREFIX)
        last_note, threads = None, _THREADS[self.site["file"]["data"]["name"], patrols]
        latest = [datetime.fromisoformat(self.latest)] if self.latest else []
        try:
            await asyncio.get_running_loop().run_in_executor(threads, resolve_name, self.check)
        except Exception as error:  # a module can raise anything as it loads
            yield TriggerEvent(
                {"status": _UNIMPORTABLE, "check": self.check, "note": f"{self.check}: {error}"}
            )
            return
        loop, news = asyncio.get_running_loop(), asyncio.Event()
        if patrols:  # the watch may have had some while the task was being deferred
            news.set()
        while (left := (min([until, *latest]) - utc_now()).total_seconds()) > 0:
            if patrols:
                await loop.run_in_executor(threads, self.watch, partial(loop.call_soon_threadsafe, news.set))
            with suppress(TimeoutError):
                await asyncio.wait_for(news.wait(), min(self.interval, left))
                await asyncio.sleep(_LEAST_PAUSE)
            news.clear()
            progress = await loop.run_in_executor(threads, self.ask, until)
            if progress.until is None:
                yield TriggerEvent({"status": "ready", "note": str(progress.note)})
                return
            if str(progress.note) != last_note:
                self.log.info("%s", progress.note)
            last_note, until = str(progress.note), progress.until
        yield TriggerEvent({"status": "expired", "note": last_note})

    def watch(self, wake: Callable[[], Any]) -> None:
        """Keep the patrol's watch going."""
        path, fingerprint = self.site["file"]["path"], self.fingerprint

        def is_current() -> bool:
            return fingerprint is not None and files.fingerprint(path) == fingerprint

        def start() -> NodeWatch:
            return NodeWatch(contexts.unpack(self.site), is_current)

        try:
            self._ctx = self._ctx or contexts.unpack(self.site)
            keep_watching(self._ctx.settings.name, self._version(self._ctx), start).renew(wake)
        except Exception as error:  # the scan meets the same error, and raises the alert
            self.log.info("There is no watch, so the patrol polls: %s", error)

    def _version(self, ctx: ClusterContext) -> tuple[str | None, ...]:
        return self.fingerprint, ctx.pinned_config.sha256, ctx.live_config.sha256

    def ask(self, until: datetime) -> Progress:
        changed = self.fingerprint and files.fingerprint(self.site["file"]["path"]) not in {
            None,
            self.fingerprint,
        }
        if changed or (self.latest and utc_now() >= datetime.fromisoformat(self.latest)):
            return Progress("It is time to read the cluster file again")
        try:
            self._ctx = self._ctx or contexts.unpack(self.site)
            if watches := shared_watches(self._ctx.settings.name, self._version(self._ctx)):
                self._ctx.kube.read_from(watches)
            with permit.required(_refuse_to_write):
                progress: Progress = resolve_name(self.check)(self._ctx, **self.inputs)
        except (GaveUp, StandDown, _NeedsWorker) as error:
            return Progress(str(error))
        except Exception as error:
            if not isinstance(error, RateLimited):
                self._ctx = None  # start again from the connection, which a person may have mended
            self._refusals = 0 if isinstance(error, Unavailable | Conflict) else self._refusals + 1
            if self._refusals >= _REFUSALS:
                return Progress(str(error))
            return Progress(Code.CANNOT_TELL.because(f"Cannot tell, so the wait goes on: {error}"), until)
        self._refusals = 0
        return progress
