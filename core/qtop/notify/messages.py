"""Puts a notification into words."""

import os
import shlex
import time

from msgspec import Struct
from msgspec.structs import replace

from qtop.masking import mask_text, mask_url
from qtop.model import Alert
from qtop.notify.tracking import Event, Notification
from qtop.targets import Target
from qtop.text import clean, cut, plural
from qtop.times import epoch_s

_LISTED_ALERTS = 10
_LONGEST_ALERT = 300
_LONGEST_TITLE = 150


class Message(Struct):
    event: Event
    target: str
    title: str
    body: str
    alerts: list[Alert]
    still_firing: int
    incident: str  # The same for all messages about one subject, from this host alone.


def message_for(notification: Notification, target: Target, subject: str) -> Message:
    alerts = [replace(alert, message=_inert(alert.message)) for alert in notification.alerts]
    is_over, name = notification.event == "resolved", clean(target.name)
    more = f" (+{len(alerts) - 1:,} more)" if alerts[1:] else ""
    state = "RESOLVED" if is_over else alerts[0].severity.upper()
    trouble, _, cause = alerts[0].message.partition("; ")
    title = f"{state} {name}: {'was ' * is_over}{cut(trouble, _LONGEST_TITLE)}{more}"
    is_in_title = not more and len(trouble) <= _LONGEST_TITLE
    lines = [_line(each, cause if is_in_title else each.message, is_over) for each in alerts[:_LISTED_ALERTS]]
    if left_out := len(alerts[_LISTED_ALERTS:]):
        lines.append(f"And {left_out:,} more.")
    if notification.still_firing:
        lines.append(f"Still firing: {plural(notification.still_firing, 'other alert')}.")
    lines.append(f"To open it, on {os.uname().nodename}: {_opening_command(target)}")
    incident = f"{os.uname().nodename}-{subject}"
    body = "\n".join(lines)
    return Message(notification.event, name, title, body, alerts, notification.still_firing, incident)


def trial_message(receiver: str) -> Message:
    body = f"This is a trial of [notify.{clean(receiver)}] from {os.uname().nodename}. Nothing is wrong."
    return Message("firing", "test", "TEST from qtop", body, [], 0, "test")


def _line(alert: Alert, text: str, is_over: bool) -> str:
    when = f"{'Over, began' if is_over else f'{alert.severity.title()}, since'} {_local(alert.since)}"
    return f"{when}: {text}" if text else f"{when}."


def _inert(text: str) -> str:
    """Masked, and unable to mention anyone: chat services go by "@name" and "<!name>".

    It must not be cleaned again, which would replace the zero-width space.
    """
    text = clean(mask_text(text), _LONGEST_ALERT)
    return text.translate({ord("<"): "‹", ord(">"): "›", ord("@"): "@\N{ZERO WIDTH SPACE}"})


def _local(since: str | None) -> str:
    at = epoch_s(since) if since else time.time()
    is_today = time.localtime(at)[:3] == time.localtime()[:3]
    return time.strftime("%H:%M:%S %Z" if is_today else "%Y-%m-%d %H:%M %Z", time.localtime(at))


def _opening_command(target: Target) -> str:
    where = f"@{target.context}" if target.context else mask_url(target.address_without_password)
    return clean(shlex.join(["qtop", where]))
