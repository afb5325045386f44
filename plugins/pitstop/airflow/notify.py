"""Sending alerts through Airflow's notifiers. One that fails or hangs never harms the work.

An alert that no channel took has not been sent. It is kept in a Variable, and tried again.
"""

import html
import logging
import secrets
import threading
import time
from collections.abc import Callable, Collection
from datetime import timedelta
from functools import partial
from typing import Any
from urllib.parse import quote

from airflow.sdk.configuration import conf
from airflow.sdk.observability import stats

from pitstop.airflow import variables
from pitstop.config.people import Channel
from pitstop.config.settings import Settings
from pitstop.model.runs import RunRef
from pitstop.runtime.context import utc_now
from pitstop.state.variables import Unsent

log = logging.getLogger(__name__)

PATIENCE = 10  # seconds, for all channels together


_KEPT_FOR = timedelta(days=1)
_AT_ONCE = 20  # alerts that are tried again together


def run_path(run: RunRef) -> str:
    return f"dags/{run.dag_id}/runs/{quote(run.run_id, safe='')}"


def notify(
    settings: Settings, reason: str, message: str, run: RunRef, namespaces: Collection[str] = ()
) -> None:
    stats.incr("pitstop.alerts", tags={"cluster": settings.name, "reason": reason})
    base = conf.get("api", "base_url", fallback=None) or "http://localhost:8080"
    alert = {
        "cluster": settings.name,
        "reason": reason,
        "message": message[:3000],
        "url": f"{base.rstrip('/')}/{run_path(run)}",
    }
    alert |= {"namespaces": " ".join(sorted(namespaces))} if namespaces else {}
    if not _deliver(settings, {"alert": alert}):
        name = f"{settings.name}.{utc_now():%Y%m%dT%H%M%S}-{secrets.token_hex(4)}"
        variables.write(name, Unsent(at=utc_now(), alert=alert))


def unsent(cluster: str) -> list[str]:
    return variables.names(Unsent, f"{cluster}.")


def resend(settings: Settings) -> None:
    """The newest first, as they matter most."""
    kept = {
        name: each for name in unsent(settings.name)[-_AT_ONCE:] if (each := variables.read(Unsent, name))
    }
    late = {
        name: each.alert
        | {"message": f"(From {settings.policy.local(each.at)}) {each.alert['message']}"[:3000]}
        for name, each in kept.items()
        if utc_now() - each.at < _KEPT_FOR
    }
    for name in (kept.keys() - late.keys()) | _deliver(settings, late):
        variables.delete(Unsent, name)


def _deliver(settings: Settings, alerts: dict[str, dict[str, str]]) -> set[str]:
    """Returns the names of those that a channel took, or that no channel is for."""
    sends = [
        (name, channel)
        for name, alert in alerts.items()
        for channel in settings.alerts
        if channel.takes(alert["reason"], alert.get("namespaces", "").split())
    ]
    done = alerts.keys() - {name for name, _ in sends}
    senders = [
        threading.Thread(target=_send, args=(channel, alerts[name], partial(done.add, name)), daemon=True)
        for name, channel in sends
    ]
    for sender in senders:
        sender.start()
    deadline = time.monotonic() + PATIENCE
    for (name, channel), sender in zip(sends, senders, strict=True):
        sender.join(max(0, deadline - time.monotonic()))
        if sender.is_alive():
            reason = alerts[name]["reason"]
            log.warning(
                "Connection %s did not take the alert %s in %s s", channel.connection, reason, PATIENCE
            )
    return set(done)


def _send(channel: Channel, alert: dict[str, str], taken: Callable[[], None]) -> None:
    try:
        # Calling the notifier itself would render its fields, and so a person's text, as Jinja.
        _notifier(channel, alert).notify({})
        taken()
    except Exception as error:
        # Its message can hold a webhook's address, which is a secret.
        log.warning(
            "Connection %s did not take the alert %s: %s",
            channel.connection,
            alert["reason"],
            type(error).__name__,
        )


def _notifier(channel: Channel, alert: dict[str, str]) -> Any:
    title, text = (
        f"Pitstop, {alert['cluster']}: {alert['reason']}",
        html.escape(alert["message"], quote=False),
    )
    if channel.type == "slack":
        from airflow.providers.slack.notifications.slack_webhook import SlackWebhookNotifier

        blocks = [
            {
                "type": "section",
                "text": {"type": "mrkdwn", "text": f"*{title}* <{alert['url']}|Open the run>"},
            },
            {"type": "section", "text": {"type": "plain_text", "text": alert["message"], "emoji": False}},
        ]
        return SlackWebhookNotifier(
            slack_webhook_conn_id=channel.connection, text=f"{title}. {text}", blocks=blocks, timeout=PATIENCE
        )
    if channel.type == "email":
        from airflow.providers.smtp.notifications.smtp import SmtpNotifier

        class Mail(SmtpNotifier):
            def _build_email_content(self, smtp: Any, context: Any) -> None:
                self.from_email = smtp.from_email

        body = f'<p>{text}</p><p><a href="{html.escape(alert["url"])}">Open the run</a></p>'
        return Mail(smtp_conn_id=channel.connection, to=list(channel.to), subject=title, html_content=body)
    from airflow.providers.http.notifications.http import HttpNotifier

    return HttpNotifier(http_conn_id=channel.connection, json=alert, extra_options={"timeout": PATIENCE})
