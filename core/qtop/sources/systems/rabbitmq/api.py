"""The management API's listings. None takes a message: peeking counts as a delivery, and can destroy one."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, unquote

from qtop.errors import Refused, Unavailable
from qtop.sources.support import parsing
from qtop.sources.support.http import HttpClient, Query
from qtop.sources.support.http_replies import Reply, Unauthorized, server_clock
from qtop.text import cut

COUNTERS = "publish", "ack", "deliver", "deliver_no_ack", "get", "get_no_ack", "redeliver"
SAMPLE_SPACING_S = 5
_LISTING_TIMEOUT_S = 60
_QUEUE_COLUMNS = (
    *("name", "vhost", "type", "state", "node", "exclusive", "auto_delete", "consumers"),
    *("messages_ready", "messages_unacknowledged", "messages_ready_details.rate"),
    *("arguments", "effective_policy_definition"),
    *(f"message_stats.{name}{part}" for name in COUNTERS for part in ("", "_details.rate")),
)
_SAMPLE_COLUMNS = (
    *("name", "vhost", "messages_ready_details.samples", "messages_unacknowledged_details.samples"),
    *(f"message_stats.{name}_details.samples" for name in COUNTERS),
)
_CONSUMER_COLUMNS = (
    *("queue", "ack_required", "prefetch_count"),
    *(f"channel_details.{name}" for name in ("connection_name", "peer_host", "peer_port", "user")),
)

Row = dict[str, Any]


def split_address(address: str) -> tuple[str, str | None]:
    """The URL of the management UI, and the vhost. That is the last part of the path, unless "/" ends it."""
    url = address.removeprefix("rabbitmq+").partition("#")[0]
    parts = re.fullmatch(r"([^/]*//[^/?]*)([^?]*)/([^/?]*)", url)
    if parts is None:
        return url, None
    origin, folder, vhost = parts.groups()
    return origin + folder, unquote(vhost) or ("/" if folder.endswith("/") else None)


class Api:
    def __init__(self, client: HttpClient, vhost: str | None) -> None:
        self.client, self.vhost = client, vhost
        self._in_vhost = "" if vhost is None else "/" + quote(vhost, safe="")

    def is_rabbitmq(self) -> bool:
        try:
            reply = self.client.request("GET", "/api/overview", query={"columns": "management_version"})
        except Unauthorized as refusal:
            return "RabbitMQ" in refusal.reply.headers.get("www-authenticate", "")
        return "management_version" in parsing.record_in(reply.body)

    def overview(self) -> Row:
        reply = self._get("/api/overview", {"columns": "management_version,rates_mode,disable_stats"})
        overview = parsing.record_in(reply.body)
        if "management_version" not in overview:
            raise Unavailable(
                f"{reply.sender} does not answer as RabbitMQ's management API does. Check the port, which is "
                "usually 15672, and the path: it is a vhost, unless it ends in '/'."
            )
        return overview

    def queues(self, *, has_statistics: bool) -> tuple[list[Row], float]:
        """With the time on the broker's clock."""
        query = {} if has_statistics else {"disable_stats": "true", "enable_queue_totals": "true"}
        reply = self._get(f"/api/queues{self._in_vhost}", query | {"columns": ",".join(_QUEUE_COLUMNS)})
        if reply.status == 404 and self.vhost is not None:
            raise Unavailable(f"{reply.sender} has no vhost '{cut(self.vhost, 200)}'. Spell '/' as %2F.")
        return _rows(reply), server_clock(reply)

    def samples(self, names: Sequence[str], age_s: int) -> list[Row]:
        """What the broker remembers of the queues with these names."""
        query: dict[str, Any] = {
            "page": 1,
            "page_size": 500,
            "use_regex": "true",
            "name": f"^({'|'.join(map(re.escape, names))})$",
            "columns": ",".join(_SAMPLE_COLUMNS),
        }
        for kind in ("lengths", "msg_rates"):
            query |= {f"{kind}_age": age_s, f"{kind}_incr": SAMPLE_SPACING_S}
        reply = self._get(f"/api/queues{self._in_vhost}", query)
        if not reply.is_success:
            raise reply.unexpected()
        return _records(parsing.record_in(reply.body).get("items"))

    def consumers(self) -> list[Row]:
        return _rows(self._get(f"/api/consumers{self._in_vhost}", {"columns": ",".join(_CONSUMER_COLUMNS)}))

    def vhosts(self) -> list[Row]:
        return _rows(self._get("/api/vhosts", {"columns": "name,messages_ready,cluster_state"}))

    def may_see(self, vhost: str) -> bool:
        """By the cheapest listing that needs permissions there."""
        try:
            self.client.request("GET", f"/api/exchanges/{quote(vhost, safe='')}/amq.direct")
        except Unauthorized:
            return False
        return True

    def nodes(self) -> list[Row] | None:
        """None for a user without the monitoring tag."""
        try:
            columns = "name,running,mem_alarm,disk_free_alarm,partitions"
            return _rows(self.client.request("GET", "/api/nodes", query={"columns": columns}))
        except Unauthorized:
            return None

    def alarms(self) -> list[Row]:
        reply = self._get("/api/health/checks/alarms", {})
        return _records(parsing.record_in(reply.body).get("alarms"))

    def sees_no_queues(self) -> Refused:
        place = "any vhost that has some" if self.vhost is None else f"the vhost '{cut(self.vhost, 200)}'"
        vhost = "VHOST" if self.vhost is None else cut(self.vhost, 200)
        user = cut(self.client.user, 200)
        return Refused(
            f"The user '{user}' may see no queues at {self.client.target.label}, having no permissions in "
            f"{place}. This lets it watch: rabbitmqctl set_permissions -p {vhost} {user} '^$' '^$' '^$'"
        )

    def _get(self, path: str, query: Query) -> Reply:
        try:
            timeout_s = _LISTING_TIMEOUT_S if path.startswith("/api/queues") else None
            return self.client.request("GET", path, query=query, timeout_s=timeout_s)
        except Unauthorized as refusal:
            label, user = self.client.target.label, cut(self.client.user, 200)
            reason = parsing.text(parsing.record_in(refusal.reply.body).get("reason")) or ""
            if not user:
                raise Refused(
                    f"RabbitMQ at {label} needs a login. Put the user before the host, as in qtop@host, "
                    "and its password in --token-file or QTOP_TOKEN."
                ) from None
            if "virtual host" in reason:
                raise self.sees_no_queues() from None
            if "management user" in reason:
                raise Refused(
                    f"The user '{user}' may not use the management API at {label}. "
                    f"Add to its tags: rabbitmqctl set_user_tags {user} monitoring"
                ) from None
            if "localhost" in reason:
                raise Refused(f"The user '{user}' may log in to {label} only from its own host.") from None
            raise


def _rows(reply: Reply) -> list[Row]:
    document = parsing.document(reply.body)
    if not reply.is_success or not isinstance(document, list):
        raise reply.unexpected()
    return _records(document)


def _records(value: Any) -> list[Row]:
    return [row for row in parsing.items(value) if isinstance(row, dict)]
