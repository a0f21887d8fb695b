"""Hands a message to a receiver: a command, or an Apprise URL."""

import logging
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

import msgspec

from qtop.config import Receiver
from qtop.engine.outcomes import exit_reason
from qtop.errors import BadInput, Unavailable, missing_extra
from qtop.masking import MASK, ProcessSecrets, mask_text
from qtop.notify.messages import Message
from qtop.targets import environment_without_token, read_token
from qtop.text import clean

if TYPE_CHECKING:
    from apprise import Apprise

Deliver = Callable[[Message], None]  # It raises a QtopError that holds no secret.

TIMEOUT_S = 30
_READ_BYTES = 64 * 1024
_LONGEST_REASON = 300
_LONGEST_URL = 8192  # Apprise is very slow to read a far longer one.


def deliverer(name: str, receiver: Receiver) -> Deliver:
    """Checks all that can be checked without sending."""
    if command := receiver.command:
        if not shutil.which(command[0]):
            raise BadInput(f"notify.{name}.command: {clean(command[0])} is not a program that can be run.")
        return partial(_run, command)
    _service(name, receiver, _url_of(name, receiver))
    return partial(_post, name, receiver)


def _run(command: list[str], message: Message) -> None:
    fields = {"event": message.event, "target": message.target, "alerts": message.alerts}
    environment = environment_without_token()
    try:
        # Not pipes for its output: a program that it leaves running would keep them open.
        with (
            tempfile.TemporaryFile() as printed,
            subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=printed,
                stderr=printed,
                env=environment,
                start_new_session=True,
            ) as process,
        ):
            data = msgspec.json.encode(fields | {"message": f"{message.title}\n{message.body}"})
            try:
                process.communicate(data + b"\n", TIMEOUT_S)
            except subprocess.TimeoutExpired:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise Unavailable(f"the command did not end in {TIMEOUT_S}s") from None
            printed.seek(0)
            output = printed.read(_READ_BYTES).decode(errors="replace")
    except OSError as error:
        raise Unavailable(f"the command cannot be run: {error.strerror}") from None
    if process.returncode:
        last_line = mask_text(ProcessSecrets(command, environment).mask(output)).strip().rpartition("\n")[2]
        reason = ": ".join(filter(None, (exit_reason(process.returncode), last_line)))
        raise Unavailable(clean(reason, _LONGEST_REASON))


def _post(name: str, receiver: Receiver, message: Message) -> None:
    url = _url_of(name, receiver)
    if message.event == "resolved":
        kind = "info" if message.still_firing else "success"
    else:
        kind = "failure" if any(alert.severity == "critical" for alert in message.alerts) else "warning"
    service = _service(name, receiver, _with_incident_key(url, message.incident))
    is_title_cut = 0 < service[0].title_maxlen < len(message.title)
    body = f"{message.title}\n{message.body}" if is_title_cut else message.body
    result = service.notify(
        body, message.title, kind, body_format="text", timeout=TIMEOUT_S, log_level=logging.WARNING
    )
    if not result:
        reason = next((entry.message for entry in result.logs()), "the service did not take it")
        raise Unavailable(clean(_without_parts_of(url, reason), _LONGEST_REASON))


def _with_incident_key(url: str, incident: str) -> str:
    """Left to itself, Apprise would open a new PagerDuty incident to say that one is over."""
    if not url.lower().startswith("pagerduty:") or re.search(r"[?&](action|dedup)=", url):
        return url
    return f"{url}{'&' if '?' in url else '?'}action=map&dedup=qtop-{quote(incident)}"


def _url_of(name: str, receiver: Receiver) -> str:
    """A file is read anew each time, so its secret may rotate."""
    try:
        return receiver.url or read_token(receiver.url_file or "", "URL")
    except BadInput as error:
        raise BadInput(f"notify.{name}.url_file: {error}") from None


def _service(name: str, receiver: Receiver, url: str) -> "Apprise":
    key = f"notify.{name}.{'url' if receiver.url else 'url_file'}"
    try:
        from apprise import Apprise
    except ImportError:
        raise missing_extra("notify", key) from None
    logging.getLogger("apprise").propagate = False  # Its records quote the URL.
    if len(url) > _LONGEST_URL or re.search(r"\s", url) or (service := Apprise.instantiate(url)) is None:
        raise BadInput(
            f"{key}: that is not one URL that Apprise takes, such as slack://TOKEN/CHANNEL. "
            "For a webhook of your own, use json://host/path or jsons://host/path."
        )
    return Apprise(service)


def _without_parts_of(url: str, text: str) -> str:
    parts = re.findall(r"[^/:@?&=#]{4,}", url.partition("://")[2])
    for part in sorted({*parts, *map(unquote, parts)}, key=len, reverse=True):
        text = text.replace(part, MASK)
    return mask_text(text)
