"""Sending alerts through Airflow's notifiers. One that fails or hangs never harms the work."""

import html
import logging
import threading
import time
from typing import Any
from urllib.parse import quote

from airflow.sdk.configuration import conf
from airflow.sdk.observability import stats

from pitstop.config.people import Channel
from pitstop.config.settings import Settings
from pitstop.core.runs import RunRef

log = logging.getLogger(__name__)

PATIENCE = 10  # seconds, for all channels together


def run_path(run: RunRef) -> str:
    return f"dags/{run.dag_id}/runs/{quote(run.run_id, safe='')}"


def notify(settings: Settings, reason: str, message: str, run: RunRef) -> None:
    stats.incr("pitstop.alerts", tags={"cluster": settings.name, "reason": reason})
    base = conf.get("api", "base_url", fallback=None) or "http://localhost:8080"
    alert = {
        "cluster": settings.name,
        "reason": reason,
        "message": message[:3000],
        "url": f"{base.rstrip('/')}/{run_path(run)}",
    }
    channels = [each for each in settings.alerts if not each.only or reason in each.only]
    senders = [threading.Thread(target=_send, args=(each, alert), daemon=True) for each in channels]
    for sender in senders:
        sender.start()
    deadline = time.monotonic() + PATIENCE
    for channel, sender in zip(channels, senders, strict=True):
        sender.join(max(0, deadline - time.monotonic()))
        if sender.is_alive():
            log.warning(
                "Connection %s did not take the alert %s in %s s", channel.connection, reason, PATIENCE
            )


def _send(channel: Channel, alert: dict[str, str]) -> None:
    try:
        # Calling the notifier itself would render its fields, and so a person's text, as Jinja.
        _notifier(channel, alert).notify({})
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
