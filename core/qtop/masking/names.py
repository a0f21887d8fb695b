"""Which names mark a value as a secret: keys, parameters, options, headers and variables."""

import functools
from enum import Enum, auto

from qtop.masking.spans import compiled
from qtop.masking.words import is_path, looks_generated, word_set

# Every name that can mark a secret holds one of these, in lower case.
NAME_HINTS = (
    "pass", "pw", "secret", "token", "key", "auth", "cred", "cookie", "sig", "sess", "jwt", "bearer", "otp",
    "pin", "cvv", "cvc", "code",
)  # fmt: skip
SECRET_KINDS_OF_CODE = word_set("access backup factor fa login mfa recovery reset security sms verification")

_LONGEST_NAME = 80
_WORD = r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+"
# These mark a secret wherever they stand in a name, also as the end of a word: PGPASSWORD.
_SECRET_WORD = r".*(?:pass(?:word|wd|phrase|code)|secret|token|credential)s?|creds|authori[sz]ation|jwt"
# These are common in other senses, so they count only as the last word.
_SECRET_LAST_WORD = (
    r"(?:db|user|admin|root|smtp|mail|ftp|ssh|sql|mysql|pg|redis|store|key|src|dest|new|old)?(?:pass|pwd?)"
    r"|requirepass|(?:basic|redis|master)?auth|cookies?|bearer|t?otp|pin|cv[vc]|j?sessionid|phpsessid"
)
_SECRET_KINDS_OF_KEY = word_set("""
    access account admin api app application auth client consumer crypto decrypt decryption deploy encrypt
    encryption enc aes rsa hmac jwt license licence master pass priv private recovery root secret security
    server service session shared sign signing ssh ssl tls gpg pgp storage subscription wallet webhook write
    fernet functions
    algolia anthropic aws azure cloudflare cohere datadog gcp gemini github gitlab google groq mailchimp
    mailgun maps mistral openai pagerduty paypal postmark resend sendgrid sentry slack stripe supabase twilio
""")
_ORDINARY_KINDS_OF_KEY = word_set("""
    blob bucket business cache column composite config dedup dedupe dest destination dict entity field file
    foreign group hash host id idempotence idempotency image index input issue item job lock lookup map
    message metric natural object order output partition primary project pub public publishable queue range
    record redis routing row s setting shard sort source src target task translation unique upload
""")
_ORDINARY_KINDS = word_set("""
    page next continuation pagination cursor sync cancel cancellation idempotency eos bos pad unk stop
    unexpected first second third last single multi render boarding season map gpio
""")
# Before the secret word, these make the name a switch or a count: has_password, max_tokens.
_SWITCH_OR_COUNT = word_set("""
    is has no use ask show hide skip require requires allow need needs max min num n total count prompt
    completion input output cached reasoning used remaining
""")
# After it, these make the name one of a fact about the secret: token_url, password_changed_at.
_ABOUT_A_SECRET = word_set("""
    address age alg algorithm arn at attempts backend bucket budget cache change changed check class cmd
    command cost count created date days dir directory email enabled endpoint env err error errors exception
    exchange exp expiration expired expires expiry failed failure fd field file filename files format
    fingerprint helper hint id ids in index invalid issuer kind label last len length lifetime limit location
    manager max method min missing mode ms name names owner path per policy prefix prompt provider ref
    region required
    reset rotation rules santa scheme scope scopes seconds sent server service size sock source status stdin
    store strength symbol template time timeout ttl type updated uri url usage used user username valid
    validator validators var version view warning py js rb go java php sh txt json yaml yml toml log com
""")
_KIND_OF_VALUE = word_set(
    "old new value hash confirm confirmation plain raw header code codes data base b hex"
)


class Marking(Enum):
    NONE = auto()
    IF_GENERATED = auto()  # As "widget_key" or "signature": it depends on how the value looks.
    SECRET = auto()


def is_secret_name(name: str) -> bool:
    return marking_of(name) is Marking.SECRET


def marks_secret(name: str, value: object) -> bool:
    marking = marking_of(name)
    if marking is Marking.NONE or value is None or isinstance(value, bool) or value == "":
        return False
    if marking is Marking.IF_GENERATED:
        return isinstance(value, str) and looks_generated(value, 20 if name.lower() in ("key", "keys") else 8)
    if isinstance(value, int | float):
        return not name.lower().endswith("tokens")
    return not (isinstance(value, str) and name.lower().endswith("pwd") and is_path(value))


def marking_of(name: str) -> Marking:
    return _marking_of(name[-_LONGEST_NAME:])


@functools.lru_cache(maxsize=4096)
def _marking_of(name: str) -> Marking:
    lower = name.lower()
    if not any(hint in lower for hint in NAME_HINTS):
        return Marking.NONE
    words = [word.lower() for word in compiled(_WORD).findall(name)]
    if "pass" in words[:-1]:  # passWord, pass_phrase
        words = compiled(r"\bpass (?=word|phrase|code)").sub("pass", " ".join(words)).split()
    for position in reversed(range(len(words))):
        word, before, after = words[position], words[:position], words[position + 1 :]
        previous = before[-1] if before else ""
        is_last = _KIND_OF_VALUE.issuperset(after)
        if word.endswith(("key", "keys")) and not word.startswith(("monkey", "hotkey", "turkey")):
            kind = word.rpartition("key")[0] or previous
            if kind in _SECRET_KINDS_OF_KEY:
                return Marking.SECRET if _is_the_secret_itself(before, after) else Marking.NONE
            if is_last and kind not in _ORDINARY_KINDS_OF_KEY and not any(map(is_secret_name, before)):
                return Marking.IF_GENERATED
        elif is_last and word in ("code", "codes") and previous in SECRET_KINDS_OF_CODE:
            return Marking.SECRET if _is_the_secret_itself(before[:-1], after) else Marking.NONE
        elif compiled(_SECRET_WORD).fullmatch(word) or (
            is_last and compiled(_SECRET_LAST_WORD).fullmatch(word)
        ):
            is_secret = previous not in _ORDINARY_KINDS and _is_the_secret_itself(before, after)
            return Marking.SECRET if is_secret else Marking.NONE
        elif is_last and word in ("sig", "signature"):
            return Marking.IF_GENERATED
    return Marking.NONE


def _is_the_secret_itself(before: list[str], after: list[str]) -> bool:
    return _SWITCH_OR_COUNT.isdisjoint(before[-1:]) and _ABOUT_A_SECRET.isdisjoint(after[-1:])
