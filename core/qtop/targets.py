"""Works out which system the user means, and with what credential."""

import os
import re
from pathlib import Path

from msgspec import Struct

from qtop.config import Context, Settings, data_folder
from qtop.errors import BadInput, suggestion
from qtop.masking import mask_url
from qtop.text import cut

_KINDS = {
    "postgresql": "postgres",
    "postgres": "postgres",
    "http": "http",
    "https": "http",
    "ssh": "ssh",
    "swarm+https": "swarm",
    "swarm+http": "swarm",
    "cpanel": "cpanel",
    "spirion": "spirion",
    "rq+redis": "rq",
    "rq+rediss": "rq",
}
_LONGEST_TARGET = 4096
_LONGEST_TOKEN = 8192


class Target(Struct, frozen=True, kw_only=True):
    kind: str  # "sqlite", or a value of _KINDS.
    address: str  # An absolute path or a URL. It may hold a password: show `label` in its place.
    label: str
    is_default: bool = False
    token_file: str | None = None
    ca_file: str | None = None
    read_only: bool = False
    allow_http: bool = False
    credential: str | None = None  # For a worker, whose environment holds none.

    def token(self) -> str | None:
        """The credential, read anew at each call because it may rotate."""
        if self.token_file:
            return read_token(self.token_file)
        return self.credential or os.environ.get("QTOP_TOKEN", "").strip() or None

    @property
    def address_without_password(self) -> str:
        if self.kind == "sqlite":
            return self.address
        return re.sub(
            r"(?<=[?&])password=[^&]*&?", "", re.sub(r"^([^/]*//[^/:@]*):[^/]*@", r"\1@", self.address)
        )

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
) -> Target:
    """The first of: `given`, QTOP_TARGET, the settings' target, the embedded store."""
    if given is not None and not given.strip():
        raise BadInput("The target is empty. Give a file, a URL or @context.")
    text = (given or os.environ.get("QTOP_TARGET") or settings.target or "").strip()
    context = _context(text[1:], settings) if text.startswith("@") else Context(target=text)
    kind, address = _locate(context.target or str(data_folder() / "jobs.db"))
    return Target(
        kind=kind,
        address=address,
        label=mask_url(context.target or address),
        is_default=kind == "sqlite" and address == str(data_folder() / "jobs.db"),
        token_file=token_file or context.token_file,
        ca_file=ca_file or context.ca_file,
        read_only=read_only or context.read_only,
        allow_http=allow_http or context.allow_http,
    )


def read_token(path: str) -> str:
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            token = file.read(_LONGEST_TOKEN + 1).strip()
    except OSError as error:
        raise BadInput(f"Cannot read the token file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BadInput(f"The token file {path} is not UTF-8 text.") from None
    if not token or len(token) > _LONGEST_TOKEN or not token.isprintable():
        raise BadInput(f"The token file {path} must hold the token alone, on one line.")
    return token


def _context(name: str, settings: Settings) -> Context:
    if name not in settings.contexts:
        hint = suggestion(name, settings.contexts) or f" Add [contexts.{name}] to the settings."
        raise BadInput(f"No context named '{name}'.{hint}")
    if settings.contexts[name].target.startswith("@"):
        raise BadInput(f"The target of context '{name}' is another context. Give a file or a URL.")
    return settings.contexts[name]


def _locate(text: str) -> tuple[str, str]:
    shown = cut(mask_url(text[:_LONGEST_TARGET]), 200)
    if len(text) > _LONGEST_TARGET or not text.isprintable():
        raise BadInput(f"The target {shown!r} is too long or holds a control character.")
    if re.fullmatch(r"[\w.-]+:\d+/?", text):
        raise BadInput(f"The target '{shown}' has no scheme. Did you mean http://{shown}?")
    if scp := re.fullmatch(r"([\w.-]+@[\w.-]+):(.*)", text):
        path = scp[2] if scp[2][:1] in ("", "/") else f"/~/{scp[2].removeprefix('~/')}"
        raise BadInput(f"The target '{shown}' has no scheme. Did you mean ssh://{scp[1]}{path}?")
    spelled = re.match(r"([A-Za-z][\w+.-]*):(.*)", text)
    if not spelled:
        return "sqlite", str(Path(os.path.expanduser(text)).absolute())  # noqa: PTH111 - Path's raises on ~nobody.
    scheme, rest = spelled[1].lower(), spelled[2]
    if scheme not in _KINDS:
        hint = suggestion(scheme, _KINDS) or f" Known: {', '.join(_KINDS)}."
        if scheme.startswith(("sqlite", "file")):
            hint = " For SQLite, give the file's path alone."
        raise BadInput(f"Unknown kind of target '{scheme}:'.{hint}")
    if scheme != "cpanel" and not rest.startswith("//"):
        raise BadInput(f"The target '{shown}' needs '//' after '{scheme}:'.")
    return _KINDS[scheme], f"{scheme}:{rest}"
