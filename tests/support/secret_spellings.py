"""Secrets with a mark that no ordinary text holds, and the ways in which programs spell them."""

import base64
import html
import json
import re
import shlex
from urllib.parse import quote, quote_plus

# A secret is made of these letters and symbols, and the text around it holds none of the letters.
MARK = "QZJ79"
SYMBOLS = "@:/&=+%#?'\"\\<>$ ;,!é€😀"


def marked_secret(random):
    runs = ["".join(random.choices(MARK, k=random.randint(4, 9))) for _ in range(random.randint(2, 5))]
    return "Q7" + "".join(run + random.choice(SYMBOLS) for run in runs) + "9Z"


def _base64(text):
    return base64.b64encode(text.encode()).decode()


ENCODINGS = {
    "plain": str,
    "lower case": str.lower,
    "url": lambda secret: quote(secret, safe=""),
    "url path": quote,
    "url, lower case": lambda secret: re.sub("%..", lambda code: code[0].lower(), quote(secret, safe="")),
    "url, twice": lambda secret: quote(quote(secret, safe=""), safe=""),
    "form": quote_plus,
    "json": json.dumps,
    "json, utf-8": lambda secret: json.dumps(secret, ensure_ascii=False),
    "json, as php": lambda secret: json.dumps(secret).replace("/", "\\/"),
    "json, as go": lambda secret: json.dumps(secret).replace("<", "\\u003c").replace("&", "\\u0026"),
    "json in json": lambda secret: json.dumps(json.dumps(secret)),
    "json in a url": lambda secret: quote(json.dumps(secret)),
    "repr": repr,
    "repr of repr": lambda secret: repr(repr(secret)),
    "ascii": ascii,
    "bytes": lambda secret: repr(secret.encode()),
    "html": html.escape,
    "xml": lambda secret: html.escape(secret, quote=False).encode("ascii", "xmlcharrefreplace").decode(),
    "shell": shlex.quote,
    "shell trace": lambda secret: "'" + secret.replace("'", "'\\''") + "'",
    "backslashes": lambda secret: re.sub(r"([ -/:-@\\])", r"\\\1", secret),
    "sql": lambda secret: "'" + secret.replace("'", "''") + "'",
    "csv": lambda secret: '"' + secret.replace('"', '""') + '"',
    "base64": _base64,
    "base64, url-safe": lambda secret: base64.urlsafe_b64encode(secret.encode()).decode().rstrip("="),
    "base64, wrapped": lambda secret: base64.encodebytes(f"{'-' * 40}{secret}".encode()).decode().strip(),
    "base64 in a url": lambda secret: quote(_base64(secret), safe=""),
    "basic, al": lambda secret: _base64(f"al:{secret}"),
    "basic, bob": lambda secret: _base64(f"bob:{secret}"),
    "basic, dave": lambda secret: _base64(f"dave:{secret}"),
    "hex": lambda secret: secret.encode().hex(),
    "hex, upper case": lambda secret: secret.encode().hex().upper(),
    "cut by another": lambda secret: secret[:-5] + "...",
    "cut in the middle": lambda secret: f"{secret[:5]}...{secret[-5:]}",
}

# Its words are too short to count as a piece of a secret.
PADDING = "ww w "


def padding(length):
    return (PADDING * (length // len(PADDING) + 1))[:length]


def leaks(spelled, shown):
    """The pieces of a secret's spelling that show: any three letters and digits in a row."""
    pieces = set(re.findall(r"(?=([A-Za-z0-9]{3}))", spelled))
    return sorted(piece for piece in pieces if piece in shown)
