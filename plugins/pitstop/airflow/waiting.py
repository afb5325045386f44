"""The one sensor and its trigger. Writes happen on a worker; the triggerer only ever reads."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pkgutil import resolve_name
from typing import Any

from airflow.sdk import BaseSensorOperator, Context
from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import AirflowRescheduleException
from airflow.triggers.base import BaseTrigger, TriggerEvent

from pitstop.airflow import sites
from pitstop.airflow.operators import accept_any_cluster, pull, tell, verdicts
from pitstop.checks.site import LostClaim, Progress, Site, utc_now
from pitstop.clients.errors import Refused
from pitstop.config.settings import Settings

Check = Callable[..., Progress]

# `sync_to_async` has one thread for the whole triggerer, which one slow cluster would hold up.
_CHECKS = ThreadPoolExecutor(max_workers=8, thread_name_prefix="pitstop-check")
# These never queue behind waiting batches.
_PATROLS = ThreadPoolExecutor(max_workers=8, thread_name_prefix="pitstop-patrol")
_REFUSALS = 3  # in a row wake the worker, which fails. One alone can come from a token that has just expired.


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
        self.reread_after = reread_after  # the triggerer has only the cluster file that it was given
        self.given = dict(given or {})
        self.interval = interval
        self.deferrable = (
            conf.getboolean("pitstop", "deferrable", fallback=True) if deferrable is None else deferrable
        )
        accept_any_cluster(self)

    def execute(self, context: Context, event: dict[str, str] | None = None) -> None:
        with verdicts(context):
            site = sites.site_of(context)
            inputs = self.given | pull(context, self.inputs)
            progress = self.step(site, **inputs)
        if progress.until is None:
            tell(context, progress.note)
            return
        self.log.info("%s", progress.note)
        interval = self.interval(site.settings)
        if not self.deferrable:
            raise AirflowRescheduleException(min(site.now() + interval, progress.until))
        trigger = CheckTrigger(
            check=f"{self.wake_on.__module__}:{self.wake_on.__name__}",
            site=sites.pack(site),
            inputs=inputs,
            interval=interval.total_seconds(),
            until=progress.until.isoformat(),
            latest=(site.now() + self.reread_after).isoformat() if self.reread_after else None,
        )
        self.defer(trigger=trigger, method_name="execute")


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
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.check = check
        self.site = site
        self.inputs = inputs
        self.interval = interval
        self.until = until
        self.latest = latest
        self._site: Site | None = None
        self._refusals = 0

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {
            name: getattr(self, name) for name in ("check", "site", "inputs", "interval", "until", "latest")
        }
        return f"{type(self).__module__}.{type(self).__name__}", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        until = datetime.fromisoformat(self.until)
        last_note, threads = None, _PATROLS if self.check.endswith(":has_work") else _CHECKS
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
        if self.latest and utc_now() >= datetime.fromisoformat(self.latest):
            return Progress("It is time to read the cluster file again")
        try:
            self._site = self._site or sites.unpack(self.site)
            progress: Progress = resolve_name(self.check)(self._site, **self.inputs)
        except LostClaim as error:
            return Progress(str(error))
        except Exception as error:
            self._site = None  # start again from the connection, which a person may have mended
            self._refusals = self._refusals + 1 if isinstance(error, Refused) else 0
            if self._refusals >= _REFUSALS:
                return Progress(str(error))
            return Progress(f"Cannot tell, so the wait goes on: {error}", until)
        self._refusals = 0
        return progress
