"""Finds values that a name marks as secret in text: password=x, "token": "x", <secret>x</secret>."""

import re
from collections.abc import Iterator

from qtop.masking.names import Marking, is_secret_name, marking_of, marks_secret
from qtop.masking.spans import Span, compiled
from qtop.masking.words import NO_VALUE, is_ordinary_word, is_path, looks_generated

# What stands between a name and its value in an annotated assignment, and in pydantic's two forms of error.
_DESCRIPTION = (
    r""": ?(?:str|[\w.]{1,40}+(?:\[[^=\n]{1,60}\])?(?: \| \w+){0,3} )= ?(?:field\((?:default=)?)?"""
    r"""(?=(?:[bruf]|secret\w{0,5}\()?["'])"""
    r"""|\r?\n[ |]{2}.{0,300}?\[type=(?!missing)\w+, input_value="""
    r"""|["'],?[)\]], ?["']msg["']:[^\n{}]{0,300}?["']input["']: ?(?=["'\d])"""
)
# The rest of the name, then what parts it from a value: = or :, a comma in a pair, an XML tag's end, a space.
_AFTER_HINT = (
    rf"[\w.-]{{0,40}}+(?P<sign>(?P<description>{_DESCRIPTION})|"
    r"""(?P<quote>\\{0,7}["'])?(?:\[?\]| provided)?"""
    r"""(?:[ \t]{0,20}(?:=>|:=|=(?!=)|:(?!:))[ \t]{0,20}"""
    r"""(?:(?:[|>]-?)?\r?\n {1,40}(?=\S{1,200}+(?<!:)(?!.)))?"""
    r"""|(?<=["']),\s{0,20}(?=b?["'])|>(?=[^<\n]{1,200}</)"""
    r"""|(?<![\]"'])[ \t](?:is |was )?(?=["']|[^\s\d]{0,40}\d)))"""
)
_NAME_BACKWARDS = r"(?i)yek (?:ipa|ssecca|terces|etavirp|e[sc]necil)|[\w.-]*"  # Or two words: "API key"
_QUOTED = (
    r"""(?:[bruf]|Secret\w{0,5}\()?(?:"{3}((?s:.*?))(?:"{3}|\Z)|"((?:[^"\\\n]|\\.|"")*+)"""
    r"""|'((?:[^'\\\n]|\\.|''|'(?:"'"|\\')')*+)|\\"((?:[^\\\n]|\\(?!"))*+))"""
)
# To the next space or field. A quote or bracket ends it only where it seems to close something.
_BARE = (
    r"""(?:[^\s\0&;,"'<\\]|\\.?|[&;,](?![\w .%\[\]-]{1,40}=|[\s"']|$)|["'](?![\s,:;)\]}>"']|$)|<(?!/))*+"""
)
_BRACKETS = r"""[(\[{](?=[\s(\[{]{0,40}b?["'])"""
_IN_BRACKETS = r"""[(\[{]|[)\]}]|"((?:[^"\\\n]|\\.)*+)"?(:)?|'((?:[^'\\\n]|\\.)*+)'?(:)?"""
_SCHEME = r"(?i:bearer|basic|token|digest|negotiate|ntlm|bot|api-?key|key|oauth|splunk|ssws|aws4-[\w-]+) +"
_SCHEME_WITH_FIELDS = r"[\w-]+ (?=\w+=[^=\s])"
_HEADER_VALUE = r"""(?:[^\r\n\0"'\\]|(?<==)"[^"\n]*")*+"""
_VALUE_FIELD = r"""(?i)["']value["']: ?"""  # After the name in {"name": "DB_PASSWORD", "value": "..."}
_SOURCE_LINE = (
    r"""File "[^"\n]*", line \d+.*+\n(?:[ |]{4}.*+\n)*+[ |]{4}(?:[^"'\n]|"[^"\n]*"|'[^'\n]*')*+\Z"""
)
_PLACEHOLDER = (
    r"""(?:\*{3,}\W*|[\s"'.…,;:)\]}]*|\W{1,2}|%s|%\(\w+\)s|\$[A-Z_]+|\$\d|\$\{[^}]*\}?|\$\(.*"""
    r"""|\{+[a-z_. ]*(?:!r)?\}*|<[A-Za-z_ -]+>?|\[[A-Za-z]+\]?)"""
)
# Source code: token = fetch_token(), password=self.password
_CODE = (
    r"[a-z_]+[._][A-Za-z_.]*[(\[]|await |(?:HTTP)?(?:Basic|Digest|Proxy)Auth\("
    r"|(?P<variable>[A-Za-z_.]{1,60})(?:(?=[,)])|(?P<last>$|(?=\n)))"
)
_FIRST_WORDS = r"""([A-Za-z][A-Za-z']*2?)(?:[.,:;!)\]"']*(?:\s|$)|\(|/\d)(?:(?<= )(["\w]+))?"""
_STATUS = (
    r"\d{1,3}(?![^\s,.:;)])|\[(?:Errno|WinError|SSL)|https?://|<\w+ "
    r"|[A-Z][A-Za-z]+\(\w*[='\")]|[a-z.]+\.[A-Z]|\[ErrorDetail\("
)
_VALIDATION_MESSAGE = (
    r"(?i)(?:this|the|ensure|missing|not a|field|passwords?|is|must|may|can't|cannot|does|doesn't) "
    r"[\w ',()-]{0,80}?\b(?:required|blank|null|(?:in)?valid|incorrect|too \w+|characters|numeric|match)\b"
)
_OF_A_PARSER = r"(?i)(?:expected|illegal|unknown|unrecogni[sz]ed) token$"
_TALLY = r"(?i)\b(?:fail|skip)\w*[=:] ?\d"


def assigned_secrets(hint: str, text: str, lower: str) -> Iterator[Span]:
    """Those whose name holds `hint`. A pattern that starts with fixed text is by far the quickest to seek."""
    pattern, position = compiled(hint + _AFTER_HINT), 0
    while found := pattern.search(lower, position):
        position, name_end = found.end(), found.start("sign")
        before = text[max(0, name_end - 80) : name_end]
        name = before[len(before) - _end(_NAME_BACKWARDS, before[::-1], 0) :]
        if marking_of(name) is not Marking.NONE:
            for span in _values(text, name, found):
                position = max(position, span.end)
                if not is_placeholder(text[span.start : span.end]):
                    yield span


def value_at(text: str, start: int) -> Span:
    """What is inside the quotes, if it has any."""
    if quoted := compiled(_QUOTED).match(text, start):
        return Span(*quoted.span(quoted.lastindex or 0))
    value = text[start : _end(_BARE, text, start)]
    return Span(start, start + len(value.rstrip(")]}…")))


def is_placeholder(value: str) -> bool:
    return len(value) < 80 and (value.lower() in NO_VALUE or bool(compiled(_PLACEHOLDER).fullmatch(value)))


def is_field_name(name: str, value: str) -> bool:
    """Whether ["password", value] is only a list of fields."""
    is_header = "-" in name or name.lower() in ("authorization", "cookie")
    return not is_header and value.islower() and (is_ordinary_word(value) or _is_variable(value))


def _values(text: str, name: str, found: re.Match[str]) -> Iterator[Span]:
    start, name_start = found.end(), found.start("sign") - len(name)
    sign = operator[0] if (operator := compiled("=>|[=:,>]").search(found["sign"])) else ""
    leader = text[max(0, name_start - 3) : name_start]
    ahead = text[start : start + 300]
    quoted = compiled(_QUOTED).match(ahead)
    first = value_at(ahead, 0)
    value = ahead[first.start : first.end]
    if not marks_secret(name, int(value) if value.isdecimal() else value or "?"):
        return
    if found["description"]:
        is_nested = compiled(_BRACKETS).match(ahead)
        yield from _strings_in_brackets(text, start) if is_nested else [value_at(text, start)]
    elif _has_other_sense(text, Span(name_start, found.start("sign")), value):
        return
    elif leader == "://" and found["sign"] == ":" and "@" in value:
        return  # A URL's user, as in x-access-token:...@host. The rule for URLs finds its password.
    elif sign == ">":
        if leader.endswith("<"):
            yield Span(start, text.index("</", start))
    elif sign == ",":
        is_pair = compiled(r"""[(\[]b?["']$""").search(leader) and ahead[first.end + 1 :][:1] in ")]"
        labelled = compiled(_VALUE_FIELD).match(text, start)
        if labelled:
            yield value_at(text, labelled.end())
        elif (is_pair or "-" in name) and not is_field_name(name, value) and not value.startswith("-"):
            yield _without_scheme(text, value_at(text, start))
    elif not sign:
        if _is_secret_in_sentence(name, value, bool(quoted)):
            yield value_at(text, start)
    elif not found["quote"] and compiled(r"""["'](?:[\s,)\]]|$)""").match(ahead):
        return  # The quote closes the text that holds the name: input("Password: ")
    elif quoted:
        if sign == "=" or not compiled(_VALIDATION_MESSAGE).match(value):
            yield _without_scheme(text, value_at(text, start))
    elif compiled(_BRACKETS).match(ahead):
        yield from _strings_in_brackets(text, start)
    elif name.lower().endswith("cookie") and compiled(r"[\w.-]+=").match(ahead):
        yield Span(start, _end(_HEADER_VALUE, text, start))
    elif name.lower().endswith("authorization") and (fields := compiled(_SCHEME_WITH_FIELDS).match(ahead)):
        yield Span(start + fields.end(), _end(_HEADER_VALUE, text, start))
    elif scheme := compiled(_SCHEME).match(ahead):
        if not _is_message("token", ahead[scheme.end() :]):
            yield value_at(text, start + scheme.end())
    elif _is_in_source_line(text, name_start):
        return
    elif name.lower().endswith("authorization") and compiled(r"[A-Z][\w-]* \S*\d").match(ahead):
        yield Span(start, value_at(text, start + ahead.index(" ") + 1).end)  # An unknown scheme.
    elif sign == ":" and _is_message(name, ahead):
        return
    elif sign == "=" and (field := _connection_string_field(leader, ahead)):
        yield Span(start, start + field)
    elif not is_path(value) and not _is_code(ahead, is_spaced=found["sign"] == " = "):
        yield value_at(text, start)


def _has_other_sense(text: str, name: Span, value: str) -> bool:
    """As in "Unexpected token: comma" and "pass=3 fail=0"."""
    word, start = text[name.start : name.end].lower(), max(0, name.start - 30)
    if word == "token":
        return bool(compiled(_OF_A_PARSER).search(text, start, name.end)) and not looks_generated(value, 8)
    if word == "pass" and value.isdecimal():
        return len(value) < 3 or bool(compiled(_TALLY).search(text, start, name.end + 30))
    return False


def _without_scheme(text: str, value: Span) -> Span:
    scheme = compiled(_SCHEME).match(text, value.start, value.end)
    return Span(scheme.end(), value.end) if scheme else value


def _strings_in_brackets(text: str, start: int) -> Iterator[Span]:
    depth = 0
    for piece in compiled(_IN_BRACKETS).finditer(text, start):
        if piece.lastindex in (1, 3) and not compiled(_VALIDATION_MESSAGE).match(piece[piece.lastindex]):
            yield Span(*piece.span(piece.lastindex))
        depth += (piece[0] in "([{") - (piece[0] in ")]}")
        if not depth:
            break
    yield Span(piece.end(), piece.end())  # Nothing to hide, but the search goes on from here.


def _connection_string_field(leader: str, ahead: str) -> int:
    """The length of a value that may hold spaces, or semicolons within braces, as in ODBC."""
    if field := compiled(r"\{(?:[^}\n]|\}\})*\}(?=;)").match(ahead):
        return field.end()
    field = compiled(r"""\{(?:[^}\n]|\}\})*\}|[^;\n"'=]+(?=;[\w ]+=|;$)""").match(ahead)
    return field.end() if field and leader.endswith(";") else 0


def _is_secret_in_sentence(name: str, value: str, is_quoted: bool) -> bool:
    """With only a space after the name, the value itself must look the part."""
    if not is_secret_name(name) or value.startswith("-"):
        return False
    if name.lower().endswith(("password", "passphrase")):
        if is_quoted:
            return not is_ordinary_word(value)
        return len(value) >= 6 and bool(compiled(r"[A-Za-z][^=(]*\d[^=(]*$").match(value))
    return looks_generated(value, 10)


def _is_message(name: str, ahead: str) -> bool:
    """Whether "name: ..." goes on as a sentence, as in "refresh token: connection refused"."""
    if name == "PASS" or (name == "auth" and ahead[:1].isdigit()) or compiled(_STATUS).match(ahead):
        return True
    words = compiled(_FIRST_WORDS).match(ahead)
    if not words:
        return False
    if is_ordinary_word(words[1]):
        return True
    # People choose words as passwords, but no token or key is a word.
    may_be_word = compiled("(?i)pass|pw|secret$").search(name)
    return bool(words[2] and words[1][1:].islower() and len(words[1]) < 13 and not may_be_word)


def _is_in_source_line(text: str, position: int) -> bool:
    """Of a Python traceback, and outside its strings. What follows a name there is code, not a value."""
    frame = text.rfind('File "', max(0, position - 1000), position)
    return frame >= 0 and bool(compiled(_SOURCE_LINE).match(text, frame, position))


def _is_code(ahead: str, *, is_spaced: bool) -> bool:
    code = compiled(_CODE).match(ahead)
    if not code or not (variable := code["variable"]):
        return bool(code)
    return _is_variable(variable) and (code["last"] is None or (is_spaced and "." in variable))


def _is_variable(word: str) -> bool:
    last = compiled(r"(?:[a-z_]+[._])*([a-z]+)|(?:[a-z_]+\.)+([A-Z_]+)").fullmatch(word[:80])
    return bool(last and (last[1] in ("password", "token", "key", "auth") or is_secret_name(last[2] or "")))


def _end(pattern: str, text: str, start: int) -> int:
    found = compiled(pattern).match(text, start)
    return found.end() if found else start
