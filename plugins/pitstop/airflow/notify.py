"""Sending alerts through Airflow's notifiers. One that fails or hangs never harms the work.

An alert is kept in a Variable for each channel that did not take it, and tried again until that one does.
"""

import html
import logging
import re
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import partial
from typing import Any
from urllib.parse import quote

from airflow.sdk.configuration import conf
from airflow.sdk.observability import stats

from pitstop.airflow import variables
from pitstop.config.people import Channel
from pitstop.config.settings import Settings
from pitstop.model.runs import RunRef
from pitstop.model.text import digest
from pitstop.runtime.context import utc_now
from pitstop.runtime.events import shortened
from pitstop.state.variables import Unsent

log = logging.getLogger(__name__)

PATIENCE = 10  # seconds, for all channels together
_AT_ONCE = 20  # alerts that are tried again together, for each channel
_MOST_CHARACTERS = 3000  # what Slack takes in a block


def run_path(run: RunRef) -> str:
    return f"dags/{run.dag_id}/runs/{quote(run.run_id, safe='')}"


def notify(
    settings: Settings, reason: str, message: str, run: RunRef, namespaces: Collection[str] = ()
) -> None:
    stats.incr("pitstop.alerts", tags={"cluster": settings.name, "reason": reason})
    if len(message) > _MOST_CHARACTERS:
        log.warning("The alert %s in full: %s", reason, message)
    base = conf.get("api", "base_url", fallback=None) or "http://localhost:8080"
    alert = {
        "cluster": settings.name,
        "reason": reason,
        "message": shortened(message, _MOST_CHARACTERS),
        "url": f"{base.rstrip('/')}/{run_path(run)}",
    }
    alert |= {"namespaces": " ".join(sorted(namespaces))} if namespaces else {}
    name = f"{settings.name}.{utc_now():%Y%m%dT%H%M%S}-{secrets.token_hex(4)}"
    new = Unsent(at=utc_now(), alert=alert)
    for key, owed in _deliver(settings, {name: new}, late=False).items():
        variables.write(key, owed)


def unsent(cluster: str) -> list[str]:
    return variables.names(Unsent, f"{cluster}.")


def resend(settings: Settings) -> None:
    """Each channel's newest first, as they matter most."""
    by_channel = defaultdict(list)
    for name in unsent(settings.name):
        by_channel[name.partition("~")[2]].append(name)
    due = (name for names in by_channel.values() for name in names[-_AT_ONCE:])
    kept = {name: each for name in due if (each := variables.read(Unsent, name))}
    left = _deliver(settings, kept, late=True)
    for name, owed in left.items():
        if owed != kept.get(name):
            variables.write(name, owed)
    for name in kept.keys() - left.keys():
        variables.delete(Unsent, name)


def _deliver(settings: Settings, alerts: dict[str, Unsent], *, late: bool) -> dict[str, Unsent]:
    """Returns what is still to be sent, under a name for each alert and channel."""
    sends: dict[str, Unsent] = {}
    senders: dict[str, tuple[Channel, threading.Thread]] = {}
    taken: set[str] = set()
    for name, each in alerts.items():
        channels = _owed(settings, each)
        alert = _dated(settings, each) if late else each.alert
        for address, channel in channels.items():
            key = f"{name.partition('~')[0]}~{digest(address)}"
            others = tuple(sorted({*each.others, *channels} - {address}))
            sends[key] = each.model_copy(update={"others": others})
            arguments = channel, _for_team(channel, alert), partial(taken.add, key)
            senders[key] = channel, threading.Thread(target=_send, args=arguments, daemon=True)
    for _, sender in senders.values():
        sender.start()
    deadline = time.monotonic() + PATIENCE
    for key, (channel, sender) in senders.items():
        sender.join(max(0, deadline - time.monotonic()))
        if sender.is_alive():
            reason = sends[key].alert["reason"]
            log.warning(
                "Connection %s did not take the alert %s in %s s", channel.connection, reason, PATIENCE
            )
    return {key: each for key, each in sends.items() if key not in taken}


def _owed(settings: Settings, kept: Unsent) -> dict[str, Channel]:
    """By the file as it is now, so that a channel which has been corrected gets what it missed."""
    reason, namespaces = kept.alert["reason"], kept.alert.get("namespaces", "").split()
    return {
        channel.address: channel
        for channel in settings.alerts
        if channel.takes(reason, namespaces) and channel.address not in kept.others
    }


def _dated(settings: Settings, kept: Unsent) -> dict[str, str]:
    message = f"(From {settings.policy.local(kept.at)}) {kept.alert['message']}"
    return kept.alert | {"message": shortened(message, _MOST_CHARACTERS)}


def _for_team(channel: Channel, alert: dict[str, str]) -> dict[str, str]:
    """A team's channel is not told the names of other teams' workloads."""
    if not channel.namespaces:
        return alert
    about, message = set(alert["namespaces"].split()), alert["message"]
    for namespace in about.difference(channel.namespaces):
        message = re.sub(rf"[\w.-]+/{re.escape(namespace)}/[\w.-]*\w", "another team's job", message)
    own = " ".join(sorted(about.intersection(channel.namespaces)))
    return alert | {"message": shortened(message, _MOST_CHARACTERS), "namespaces": own}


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
    title = f"Pitstop, {alert['cluster']}: {alert['reason']}"
    text = html.escape(alert["message"], quote=False)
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
