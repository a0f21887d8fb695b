"""Finds secrets by their own form: well-known tokens, private keys, and the secret parts of URLs."""

import re
from collections.abc import Iterator

from qtop.masking.spans import Span, compiled
from qtop.masking.words import is_ordinary_word, is_prose

_CUT = r"(?=\.\.\.|…)"
_BASE64 = "[A-Za-z0-9+/=]"
_SASL_MECHANISM = "PLAIN|LOGIN|X?OAUTH\\w*|S?CRAM|DIGEST|NTLM|GSSAPI|ANONYMOUS|EXTERNAL"


def _token(prefix: str, rest: str, least: int) -> str:
    """A token that starts a word. One that was cut short counts with fewer characters."""
    return rf"{prefix}(?:{rest}{{{least},}}+|{rest}{{4,}}+{_CUT})"


# By a piece of fixed text, in lower case, that each match holds. If it has a group, that is the secret.
TOKENS = {
    "eyj": r"eyJ(?:(?<![\w-]eyJ)[\w-]{7,}+(?:\.[\w-]*+){1,4}|(?:hbGci|0eXAi|raWQi)[\w-]*+)",
    "akia": _token("AKIA", "[A-Z0-9]", 16),
    "asia": "ASIA[A-Z0-9]{16}",
    "aiza": _token("AIza", r"[\w-]", 30),
    "ya29.": _token(r"ya29\.", r"[\w.-]", 20),
    "gocspx-": _token("GOCSPX-", r"[\w-]", 20),
    **{f"gh{kind}_": _token(f"gh{kind}_", "[A-Za-z0-9]", 16) for kind in "pousr"},
    "_pat_": _token("(?:github|dckr)_pat_", r"[\w-]", 20),
    "glpat-": _token("glpat-", r"[\w.-]", 16),
    "xox": _token("xox[a-z][-.]", r"[\w.-]", 10),
    "xapp-": _token(r"xapp-\d-", r"[\w-]", 10),
    "k_live_": _token("[sr]k_live_", "[A-Za-z0-9]", 8),
    "k_test_": _token("[sr]k_test_", "[A-Za-z0-9]", 8),
    "whsec_": _token("whsec_", "[A-Za-z0-9+/=]", 16),
    "sk-": r"sk-(?:(?:proj|ant|svcacct|admin|or)-[\w-]{16,}+|[A-Za-z0-9]{20,}+)",
    "sg.": r"SG\.[\w-]{16,}+\.[\w-]*+",
    "npm_": "npm_[A-Za-z0-9]{30,}+",
    "pypi-": _token("pypi-AgE", r"[\w-]", 20),
    "hf_": "hf_[A-Za-z0-9]{30,}+",
    "hvs.": _token(r"hvs\.", r"[\w-]", 20),
    "_v1_": _token("do[por]_v1_", "[a-f0-9]", 32),
    "shpat_": _token("shpat_", "[a-fA-F0-9]", 32),
    "age-secret": _token("AGE-SECRET-KEY-1", "[A-Z0-9]", 20),
    "auth ": rf"AUTH (?:{_SASL_MECHANISM}) (?!{_SASL_MECHANISM}|[a-z]+\b(?!=))({_BASE64}{{4,}}+)",
    # The answer to SMTP's "Password:", which is in base64 too.
    "ugfzc3dvcmq6": rf"UGFzc3dvcmQ6.{{0,8}}\n(?:.{{0,20}}send: b?'|C: |> )({_BASE64}++)",
    # A private key in base64.
    "ls0tls1c": r"LS0tLS1CRUdJTiB(?:QUklW|SU0EgUFJJ|FQyBQUklW|PUEVOU1NI)[\w+/=]*+",
}

_URL_PASSWORD = (
    r"""://[^\s\0/:"\[]{0,200}+:(?!\d{1,5}(?:[/?#\s"',;]|$))"""
    r"""(?:((?:(?!://)[^\s\0]){1,300}?)@(?![^\s@/"',]{0,100}@)"""
    rf"""|(?!\d+\W)([^\s\0@/"']{{1,300}}?){_CUT})"""
)
_URL_USER = (
    r"://([^\s:/]{1,200}+):x-oauth-basic@|://(\w{1,200}+(?::\w{1,200}+)?)@[\w.-]{0,80}sentry[\w.:-]{0,80}/\d"
)
_SECOND_ARGUMENT = r"""\([^,()\n]{1,100}, ?b?(?:'((?:[^'\\\n]|\\.)++)|"((?:[^"\\\n]|\\.)++))"""
# The secret is the group that matches. These are sought in lower case.
PARTS = {
    "://": (
        rf"{_URL_USER}|{_URL_PASSWORD}"
        r"|://(?<!ssh://)((?=[a-z_-]{0,40}\d)[\w-]{20,}+)(?::[\w-]{0,20})?@"
    ),
    "auth(": f"auth{_SECOND_ARGUMENT}",
    "login(": f"login{_SECOND_ARGUMENT}",
    "password-stdin": r"""echo (?:-n )?["']?([^\s"']{1,200})["']? \| .{0,200}--password-stdin""",
    "@tcp(": r":([^\s:]{1,200})@tcp\(",
    "jdbc:oracle": r"jdbc:oracle:\w+:\w+/([^\s@]{1,200})@",
    "sqlplus": r"sqlplus (?:-\w+ ){0,3}\w+/([^\s@]+)",
    "identified ": r"identified (?:with \w+ )?by '([^'\n]+)",
    "code=": r"code=(?<=[?&]code=)([\w%/.=-]{20,}+)",
    "/services/t": r"/services/t[a-z0-9]+/b[a-z0-9]+/(\w+)",
    "hooks.": r"hooks\.(?:slack\.com/(?:workflows|triggers)|zapier\.com/hooks/catch)/([\w/]+)",
    "webhook": r"webhook(?:s/\d{10,}/|b2/(?=[0-9a-f]{8}-))([\w@/-]{16,}+)",
    "/bot": r"/bot\d{6,}(?::|%3a)([\w-]{20,}+)",
}

_PEM_MARK = r"-----(BEGIN|END) ([A-Z0-9 ]{1,40})-----"
_PEM_BODY = (
    rf"(?:(?:\s|\\[nr])*+(?:{_BASE64}{{16,}}+|(?:Proc-Type|DEK-Info): \S+|{_BASE64}++(?:{_CUT}|\Z)))*+"
)
_PEM_BODY_BACKWARDS = rf"\s*+{_BASE64}*+(?:\s++(?:{_BASE64}{{16,}}+|{_BASE64}++(?:{_CUT}|\Z)))*+"
_FULL_LINES = rf"\n(?:{_BASE64}{{64}}(?:{_BASE64}{{6}})?(?:\r?\n|\Z)){{2,}}+(?:{_BASE64}++(?![^\r\n….]))?"


def tokens(hint: str, text: str) -> Iterator[Span]:
    for token in compiled(TOKENS[hint]).finditer(text):
        # "task-" holds "sk-", but a longer prefix is no accident wherever it stands.
        if len(hint) > 3 or hint in ("eyj", "xox") or not text[token.start() - 1 : token.start()].isalnum():
            yield Span(*token.span(token.lastindex or 0))


def parts(hint: str, lower: str) -> Iterator[Span]:
    for found in compiled(PARTS[hint]).finditer(lower):
        yield Span(*found.span(found.lastindex or 0))


def scheme_credentials(scheme: str, text: str, lower: str) -> Iterator[Span]:
    """After "Bearer " or "Basic ", with no header's name to mark them."""
    for found in compiled(rf"{scheme}(?<![a-z]{scheme})([\w.~+/-]{{6,}}+=*+)(?<!=(?=[\w\"']))").finditer(
        lower
    ):
        value = text[found.start(1) : found.end(1)]
        if scheme == "basic ":
            is_secret = bool(basic_password(value))
        else:
            is_secret = not is_ordinary_word(value.rstrip(".")) and (len(value) > 15 or not _is_words(value))
        if is_secret:
            yield Span(*found.span(1))


def basic_password(credentials: str) -> str:
    import binascii

    try:
        login = binascii.a2b_base64(credentials + "==").decode()
    except ValueError:
        return ""
    name, colon, password = login.partition(":")
    return (password or name) if colon and login.isprintable() else ""


def private_keys(text: str) -> Iterator[Span]:
    """The body of each, even if its first line, its last, or both were cut off."""
    opening: re.Match[str] | None = None
    for mark in [*compiled(_PEM_MARK).finditer(text), None]:
        start, end = opening.end() if opening else 0, mark.start() if mark else len(text)
        begun = opening[2] if opening and opening[1] == "BEGIN" else ""
        ended = mark[2] if mark and mark[1] == "END" else ""
        if "PRIVATE KEY" in begun:
            body = compiled(_PEM_BODY).match(text, start, end)
            if ended:
                yield Span(start, end)
            elif body and _is_key_text(body[0]):
                yield Span(*body.span())
        elif "PRIVATE KEY" in ended:
            body = compiled(_PEM_BODY_BACKWARDS).match(text[start:end][::-1])
            if body and _is_key_text(body[0]):
                yield Span(end - body.end(), end)
        elif not begun and not ended:
            yield from _full_lines(text, start, end)
        opening = mark


def _full_lines(text: str, start: int, end: int) -> Iterator[Span]:
    for lines in compiled(_FULL_LINES).finditer(text, start, end):
        if lines[0] not in (lines[0].lower(), lines[0].upper()):  # Checksums are as long, but in one case.
            before = text[max(0, lines.start() - 80) : lines.start()]
            partial = compiled(rf"\r?{_BASE64}*+(?![^\n….])").match(before[::-1])
            yield Span(
                lines.start() - (partial.end() if partial else -1), lines.start() + len(lines[0].rstrip())
            )


def _is_key_text(text: str) -> bool:
    return len(text.strip()) > 4 and not is_prose(text)


def _is_words(value: str) -> bool:
    return value[1:].islower() and is_prose(value)
