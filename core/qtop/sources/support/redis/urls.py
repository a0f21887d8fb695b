"""Reads a Redis URL as the clients of Python, Ruby, Node and Java spell it."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote

from msgspec import Struct

from qtop.errors import BadInput, suggestion
from qtop.targets import Target
from qtop.text import cut

_URL = re.compile(
    r"[^:]+://(?:(?P<user>[^:/?#]*?)(?::(?P<password>[^/?#]*))?@)?(?P<hosts>[^/?#@]*)(?P<path>[^?#@]*)"
    r"(?:\?(?P<query>[^#]*))?(?:#(?P<fragment>[^@]*))?"
)
_HOST = re.compile(r"(?:\[(?P<ipv6>[\w:.%]+)\]|(?P<name>[\w.-]+))(?::(?P<port>[0-9]{1,5}))?")
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_CONNECTION = (
    "db",
    "virtual_host",
    "password",
    "master_name",
    "ssl_cert_reqs",
    "ssl_check_hostname",
    *_TLS_FILES,
)
# They tune an application's own client.
_IGNORED = re.compile(
    r"socket_\w+|\w*timeout|health_check_interval|max_connections|retry_\w+|decode_responses|encoding|protocol"
    r"|family|client_name"
)


class Host(Struct):
    name: str
    port: int


class RedisUrl(Struct, kw_only=True):
    hosts: list[Host]  # The server, or its sentinels. None for a unix socket.
    socket: str | None
    has_sentinels: bool
    master: str | None
    db: int
    user: str | None
    password: str | None
    tls: dict[str, Any] | None  # As redis-py takes them.
    options: dict[str, str]

    @classmethod
    def of(cls, target: Target, defaults: Mapping[str, str]) -> "RedisUrl":
        """`defaults` are the source's own options, which the query may set."""
        try:
            return _parsed(target, defaults)
        except BadInput:
            raise
        except ValueError:
            query = "".join(f"[?{name}={value or 'NAME'}]" for name, value in defaults.items())
            place = "/run/redis.sock" if _is_socket(target.scheme) else "[user@]host:6379/0"
            if "sentinel" in target.scheme:
                place = "host1:26379,host2:26379[/master]/0"
            raise BadInput(
                f"{target.label} is not of the form {target.scheme}://{place}{query}. "
                "Percent-encode any /, ? or # in a password."
            ) from None


def _is_socket(scheme: str) -> bool:
    return scheme.endswith(("unix", "socket"))


def _parsed(target: Target, defaults: Mapping[str, str]) -> RedisUrl:
    scheme, has_sentinels = target.scheme, "sentinel" in target.scheme
    # Celery gives each sentinel a whole URL.
    parts = re.split(r";(?=sentinel://)", target.address) if has_sentinels else [target.address]
    urls = [url for part in parts if (url := _URL.fullmatch(part))]
    if len(urls) < len(parts) or (urls[0]["fragment"] and not has_sentinels):
        raise ValueError
    url, query = urls[0], _query("&".join(each["query"] or "" for each in urls), defaults)
    path, socket, hosts = [unquote(each) for each in url["path"].split("/") if each], None, []
    if _is_socket(scheme):
        path, socket = [], unquote(url["hosts"] + url["path"])
    else:
        port = 26379 if has_sentinels else 6379
        hosts = [_host(host, port) for each in urls for host in each["hosts"].split(",")]
    master = path.pop(0) if has_sentinels and path and not path[0].isdigit() else None
    if path[1:] or socket == "" or (hosts[1:] and not has_sentinels):
        raise ValueError
    uses_tls = bool({"rediss", "valkeys"} & set(re.split(r"[+-]", scheme)))
    return RedisUrl(
        hosts=hosts,
        socket=socket,
        has_sentinels=has_sentinels,
        master=query.get("master_name") or master or url["fragment"],
        db=int(query.get("db") or query.get("virtual_host") or next(iter(path), 0)),
        user=unquote(url["user"] or "") or None,
        password=unquote(url["password"] or "") or query.get("password"),
        tls=_tls(query, target.ca_file) if uses_tls else None,
        options={name: query.get(name, default) for name, default in defaults.items()},
    )


def _query(text: str, defaults: Mapping[str, str]) -> dict[str, str]:
    query = dict(parse_qsl(text, keep_blank_values=True))
    known = [*defaults, *_CONNECTION]
    for name, value in query.items():
        if not value and defaults.get(name) != "":
            raise ValueError
        if name not in known and not _IGNORED.fullmatch(name):
            if not re.fullmatch(r"[a-zA-Z_]+", name):  # It may be part of a password.
                raise ValueError
            raise BadInput(f"The target has no option '{cut(name, 60)}'.{suggestion(name, known)}")
    return query


def _host(text: str, usual_port: int) -> Host:
    if not (host := _HOST.fullmatch(text)) or int(host["port"] or 0) > 65535:
        raise ValueError
    return Host(host["ipv6"] or host["name"], int(host["port"] or usual_port))


def _tls(query: Mapping[str, str], ca_file: str | None) -> dict[str, Any]:
    checks = query.get("ssl_cert_reqs", "required").lower().removeprefix("ssl.").removeprefix("cert_")
    if checks not in ("none", "optional", "required"):
        raise BadInput("ssl_cert_reqs is one of required, optional and none.")
    checks_name = checks != "none" and query.get("ssl_check_hostname", "").lower() not in ("false", "0", "no")
    files = {name: query.get(name) for name in _TLS_FILES} | ({"ssl_ca_certs": ca_file} if ca_file else {})
    return {"ssl_cert_reqs": checks, "ssl_check_hostname": checks_name, **files}
