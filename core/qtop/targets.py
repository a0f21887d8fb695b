"""Works out which system the user means, and with what credential."""

import os
import re
from pathlib import Path
from urllib.parse import quote

from msgspec import Struct

from qtop.config import Context, Settings, data_folder
from qtop.errors import BadInput, suggestion
from qtop.masking import MASK, mask_url
from qtop.text import cut

_KIND_OF_SCHEME = {"postgresql": "postgres", "https": "http"}
_LONGEST_TARGET = 4096
_LONGEST_TOKEN = 8192

_SCHEME = re.compile(r"([A-Za-z][\w+.-]*):")
_URL = re.compile(r"[A-Za-z][\w+.-]*:/.*[^'\"]")  # As part of a path, it has lost one of its slashes.
# libpq's "host=db dbname=app", and ODBC's "Server=db;Database=app".
_KEYWORD = re.compile(
    r"(?i)(?:^|[\s;:])(?:host|hostaddr|port|dbname|user|password|service|sslmode|server|database|pwd)\s*="
)
# As shells, Kubernetes, Windows, configparser, Jinja and str.format spell one.
_VARIABLE = re.compile(r"\$\{\w+\}?|\$[A-Za-z_]\w*|^\$\(\w+\)?|%[A-Z_]{3,}%|%\(\w+\)s|\{\{?\s*[\w.]+\s*\}\}?")
_FORMS = "Give a SQLite file's path, or a URL such as postgresql://user@host/database"
_NO_MEMORY = "A store cannot be in memory, because workers are other processes. Give a file's path: jobs.db"


class Target(Struct, frozen=True, kw_only=True):
    kind: str  # "sqlite", "postgres", or else the scheme up to any "+", with "http" for "https".
    address: str  # An absolute path or a URL. It may hold a password: show `label` in its place.
    label: str
    context: str | None = None  # Its name in the settings.
    system: str | None = None  # Which of several that were found in one place,
    found_in: "Target | None" = None  # and the target that they were found by.
    is_default: bool = False
    token_file: str | None = None
    ca_file: str | None = None
    read_only: bool = False
    allow_http: bool = False
    credential: str | None = None  # For a worker, whose environment holds none.
    takes_environment_token: bool = True  # QTOP_TOKEN is meant for one target.

    def token(self) -> str | None:
        """The credential, read anew at each call because it may rotate."""
        if self.token_file:
            return read_token(self.token_file)
        shared = os.environ.get("QTOP_TOKEN", "").strip() if self.takes_environment_token else ""
        return self.credential or shared or None

    @property
    def name(self) -> str:
        """What people call it."""
        return " ".join(filter(None, (f"@{self.context}", self.system))) if self.context else self.label

    @property
    def origin(self) -> "Target":
        """The target as it was given."""
        return self.found_in or self

    @property
    def is_store(self) -> bool:
        return self.kind in ("sqlite", "postgres")

    @property
    def scheme(self) -> str:
        return "sqlite" if self.kind == "sqlite" else self.address.partition(":")[0]

    @property
    def address_without_password(self) -> str:
        if self.kind == "sqlite":
            return self.address
        return re.sub(
            r"(?<=[?&])password=[^&]*&?", "", re.sub(r"^([^/]*//[^/:@]*):[^/]*@", r"\1@", self.address)
        )

    @property
    def place(self) -> str:
        """Its address, which is then the same whether or not it names the system that is there."""
        return re.sub(rf"^{re.escape(self.kind)}\+(sqlite:)?", "", self.address_without_password)

    def __repr__(self) -> str:
        return f"Target({self.label!r})"


def resolve_target(
    given: str | None,
    settings: Settings,
    *,
    token_file: str | None = None,
    ca_file: str | None = None,
    read_only: bool = False,
    allow_http: bool = False,
    takes_environment_token: bool = True,
) -> Target:
    """The first of: `given`, QTOP_TARGET, the settings' target, the embedded store."""
    if given is not None and not given.strip():
        raise BadInput("The target is empty. Give a file, a URL or @context.")
    text = (given or os.environ.get("QTOP_TARGET") or settings.target or "").strip()
    context = _context(text[1:], settings) if text.startswith("@") else Context(target=text)
    address = _address(context.target) if context.target else str(data_folder() / "jobs.db")
    kind = _kind(address)
    return Target(
        kind=kind,
        address=address,
        label=mask_url(context.target or address),
        context=text[1:] if text.startswith("@") else None,
        is_default=kind == "sqlite" and address == str(data_folder() / "jobs.db"),
        token_file=token_file or context.token_file,
        ca_file=ca_file or context.ca_file,
        read_only=read_only or context.read_only,
        allow_http=allow_http or context.allow_http,
        takes_environment_token=takes_environment_token,
    )


def environment_without_token() -> dict[str, str]:
    """For a program that qtop starts."""
    return {name: value for name, value in os.environ.items() if name != "QTOP_TOKEN"}


def read_token(path: str, kind: str = "token") -> str:
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            token = file.read(_LONGEST_TOKEN + 1).strip()
    except OSError as error:
        raise BadInput(f"Cannot read the {kind} file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadInput(f"The {kind} file {path} is not UTF-8 text.") from None
    if not token or len(token) > _LONGEST_TOKEN or not token.isprintable():
        raise BadInput(f"The {kind} file {path} must hold the {kind} alone, on one line.")
    return token


def _context(name: str, settings: Settings) -> Context:
    if name not in settings.contexts:
        hint = suggestion(name, settings.contexts) or f" Add [contexts.{name}] to the settings."
        raise BadInput(f"No context named '{name}'.{hint}")
    if settings.contexts[name].target.startswith("@"):
        raise BadInput(f"The target of context '{name}' is another context. Give a file or a URL.")
    return settings.contexts[name]


def _kind(address: str) -> str:
    scheme = _SCHEME.match(address)
    return _KIND_OF_SCHEME.get(scheme[1], scheme[1].partition("+")[0]) if scheme else "sqlite"


def _address(text: str) -> str:
    """An absolute path, or a URL. Whether any source takes its scheme is for the registry to say."""
    if len(text) > _LONGEST_TARGET or not text.isprintable():
        raise BadInput("The target is too long or holds a control character.")
    scheme = _SCHEME.match(text)
    if scheme:
        address = scheme[1].lower() + text[len(scheme[1]) :]
        mistake = _mistake(address)
    else:
        path = os.path.expanduser(text)  # noqa: PTH111 - Path's raises on ~nobody.
        address, mistake = str(Path(path).absolute()), _mistake(_after_existing_folders(path))
    if mistake:
        raise BadInput(mistake)
    return address


def _mistake(text: str) -> str | None:
    """Says how to spell what other tools accept. No password reaches the message."""
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"`":
        remedy = _mistake(text[1:-1]) or f"Leave them out: {_shown(text[1:-1])}"
        return f"The target has quotes around it. {remedy}"
    if _KEYWORD.search(_URL.split(text, maxsplit=1)[0]):
        return (
            f"The target is a list of keywords. Give a URL: {_url_for_keywords(text)} "
            "(with any password in QTOP_TOKEN or ~/.pgpass)."
        )
    if place := re.fullmatch(r"(?:[\w.-]+|\[[0-9a-f:]+\]):(\d+)(?:/[^@]*)?", text):
        scheme = {"5432": "postgresql", "6379": "redis"}.get(place[1], "http")
        return f"The target has no scheme. Did you mean {_shown(f'{scheme}://{text}')}?"
    return _mistake_in_url(text) if _SCHEME.match(text) else _mistake_in_path(text)


def _mistake_in_url(url: str) -> str | None:
    scheme, _, rest = url.removeprefix("jdbc:").partition(":")
    if re.fullmatch(r"sqlite3?(\+\w+)?|file", scheme):
        # SQLAlchemy puts three slashes before a relative path; a file: URL puts two before an absolute one.
        path = re.sub(r"^//(localhost)?" if scheme == "file" else r"^//.*@/|^///?", "", rest)
        if path.partition("?")[0] in ("", ":memory:") or "mode=memory" in path:
            return _NO_MEMORY
        return f"For SQLite, give the file's path alone: {_shown(path.partition('?')[0])}"
    if re.fullmatch(r"(postgr\w*|postgis|pg|pg?sql)(\+\w+)?", scheme):
        if url.startswith(("postgresql://", "postgres://")):
            return None
        spelled = "postgresql://" + re.sub(r"^//?", "", rest)
        return f"For PostgreSQL, the target is spelled {_shown(spelled)}"
    if re.fullmatch(r"(\w+\+)?((py)?amqps?|(lib)?rabbitmq)", scheme):
        return (
            "qtop watches RabbitMQ through its management plugin, not AMQP. "
            f"Try {_management_url(scheme, rest)}, with the password in --token-file or QTOP_TOKEN."
        )
    if url.startswith("jdbc:"):
        return f"A JDBC URL is not a target. {_FORMS}"
    if "@" in rest and not rest.startswith("/"):
        return f"The target has no scheme, or no '//' after it. {_FORMS}"
    return None


def _management_url(scheme: str, rest: str) -> str:
    """From an AMQP URL. A password may hold any character, so the last "@" ends it."""
    login, _, place = re.sub(r"(?i)[?&]password=.*", "", rest).lstrip("/").rpartition("@")
    user = login.partition(":")[0] or "guest"
    host, _, vhost = re.split(r"[?;]", place)[0].partition("/")
    host = re.sub(r":[^]]*$", "", host) or "localhost"
    protocol, port = ("https", 15671) if scheme.endswith("s") else ("http", 15672)
    path = "/" + vhost.replace("/", "%2F") if vhost else ""
    return cut(f"rabbitmq+{protocol}://{user}@{host}:{port}{path}", 200)


def _mistake_in_path(name: str) -> str | None:
    """Any text can name a SQLite file, which would then take jobs that no worker ever sees."""
    url, has_login = _URL.search(name), re.search(r":.*@", name)
    if variable := _VARIABLE.search(name.partition(":")[0] if url or has_login else name):
        return (
            f"The target holds {cut(variable[0], 60)}, which nothing has expanded. "
            "Give the value itself, or set QTOP_TARGET."
        )
    if scp := re.fullmatch(r"([\w.-]+@[\w.-]+):(.*)", name):
        path = scp[2] if scp[2][:1] in ("", "/") else f"/~/{scp[2].removeprefix('~/')}"
        return f"The target has no scheme. Did you mean {_shown(f'ssh://{scp[1]}{path}')}?"
    if url:
        return f"The target has other text before its URL. Give the URL alone: {_shown(url[0])}"
    if has_login:
        return f"The target has a login but no scheme. {_FORMS}"
    if name.startswith(":memory:"):
        return _NO_MEMORY
    if name in ("None", "null", "undefined"):
        return f"The target is '{name}', as from a variable that is not set. {_FORMS}"
    if re.search(r"\?\w+=", name):
        return f"A SQLite target takes no options. Give the path alone: {_shown(name.partition('?')[0])}"
    return None


def _after_existing_folders(path: str) -> str:
    """A real folder may have any name, and the settings put their own folder before a relative target."""
    for slash in reversed([found.end() for found in re.finditer("/", path)]):
        if os.path.isdir(path[:slash]):  # noqa: PTH112 - Path's raises on a name that is too long.
            return path[slash:]
    return path


def _url_for_keywords(text: str) -> str:
    pairs = re.findall(r"(\w+)\s*=\s*('(?:[^'\\]|\\.)*'|[^\s;]*)", text)
    given = {key.lower(): value.strip("'") for key, value in pairs}

    def part(*keys: str) -> str:
        return next((quote(given[key], safe="", errors="replace") for key in keys if given.get(key)), "")

    user, port = part("user", "username", "uid"), part("port")
    host, database = part("host", "hostaddr", "server"), part("dbname", "database")
    options = f"?service={part('service')}" if part("service") else ""
    return cut(f"postgresql://{user and user + '@'}{host}{port and ':' + port}/{database}{options}", 200)


def _shown(text: str) -> str:
    return cut(re.sub(r"(?i)(password|pwd)=.*", rf"\1={MASK}", mask_url(text)), 200)
