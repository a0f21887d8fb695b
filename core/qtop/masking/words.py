"""Tells ordinary words from values that could be secrets."""

from qtop.masking.spans import compiled


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


NO_VALUE = word_set("none null nil true false yes no on off undefined unset empty redacted filtered hidden")

# What error messages say after "password:" or "--token", and the fields that are listed beside one.
_ORDINARY = NO_VALUE | word_set("""
    a an and are argument as at be but by can could did do does for from has have if in is it its may must
    not of option or parameter flag should that the this to too was were when will with without you your
    absent access account api auth bad basic bearer blank broken call can't cannot check client command config
    context couldn't data database deadline decode default dial disk doesn't eof error exit failure fatal
    field file forbidden format found get got header host http https illegal incorrect input insufficient
    internal invalid json key length line login mismatch network new oauth oauth2 ok one only open optional
    out parse please post present provide quota rate read request requires reset resource response retry rpc
    server service set short signature socket ssl stale status str string success such syntax tcp timeout
    tls try type unable unavailable unknown unreachable upstream use user valid value weak write wrong
    credentials directive identifier passwd password secrets su sudo
    address age email expiry id name phone role scope username
""")
_ENGLISH_FORM = r"[A-Z]?[a-z]{2,12}(?:ed|ing|[st]ion)|(?:[A-Z][A-Za-z]*)?(?:Error|Exception)"
_PROSE = r"""(?:[A-Z]?[a-z]++|[A-Z]++(?![a-z])|[\s_.,:/'"-]++)*+"""


def is_ordinary_word(word: str) -> bool:
    if word.lower() in _ORDINARY:
        return True
    if word.isupper():
        import errno

        return hasattr(errno, word)
    return bool(compiled(_ENGLISH_FORM).fullmatch(word))


def is_prose(text: str) -> bool:
    """Only words and the marks between them: no digit, symbol or capital inside a word."""
    return bool(compiled(_PROSE).fullmatch(text)) and not compiled("[a-z][A-Z]").search(text)


def is_path(text: str) -> bool:
    return bool(compiled(r"(?:~|\.\.?)/|/(?:[a-z]{2,10}|Users)(?:/|$)|/$|[A-Z]:\\").match(text))


def looks_generated(value: str, least: int) -> bool:
    """Whether it is one token, with a stretch of `least` letters and digits that is no word or number."""
    start = value[:200]
    if not compiled(r"[\w+/=.~%-]+").fullmatch(start) or compiled(r"\.[a-z]{2,7}$").search(start):
        return False
    return any(
        len(run) >= least and not run.isdigit() and (len(run) >= 20 or not (run.isalpha() and is_prose(run)))
        for run in compiled(r"[A-Za-z0-9]+" if least < 16 else r"[A-Za-z0-9_-]+").findall(start)
        if least < 16 or compiled(r"\d[A-Za-z]+\d|[a-z][A-Z]+[a-z]*\d").search(run)
    )
