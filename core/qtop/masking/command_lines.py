"""Finds secrets in command lines, given as text or as a list of words."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto

from qtop.masking.assignments import is_placeholder, value_at
from qtop.masking.names import Marking, marking_of, marks_secret
from qtop.masking.spans import Span, compiled
from qtop.masking.words import is_ordinary_word, is_path


class _Takes(Enum):
    VALUE = auto()  # -p SECRET, or -pSECRET
    ATTACHED_VALUE = auto()  # Only -pSECRET: after a space comes something else.
    LOGIN = auto()  # -u name:SECRET


_LOGINS = dict.fromkeys(("-u", "--user"), _Takes.LOGIN)
# The options that take a secret, but whose names do not say so.
_OPTIONS_OF_PROGRAMS = {
    "mysql mysqldump mysqladmin mysqlimport mysqlcheck mysqlpump mysqlbinlog mysqlsh mariadb mariadb-dump"
    " mariadb-admin mariabackup xtrabackup 7z 7za rar unrar": {"-p": _Takes.ATTACHED_VALUE},
    "sshpass login mongo mongosh mongodump mongorestore mongoexport mongoimport cqlsh mydumper": {
        "-p": _Takes.VALUE
    },
    "curl lftp": _LOGINS | {"-U": _Takes.LOGIN, "--proxy-user": _Takes.LOGIN, "-b": _Takes.VALUE},
    "redis-cli valkey-cli": {"-a": _Takes.VALUE},
    "sqlcmd bcp zip unzip ipmitool mosquitto_pub mosquitto_sub": {"-P": _Takes.VALUE},
    "ldapsearch ldapadd ldapmodify ldapdelete ldapwhoami": {"-w": _Takes.VALUE},
    "smbclient rpcclient": dict.fromkeys(("-U", "--user"), _Takes.LOGIN),
    "openssl": dict.fromkeys(("-k", "-K", "-passin", "-passout"), _Takes.VALUE),
    "snmpwalk snmpget": dict.fromkeys(("-c", "-A", "-X"), _Takes.VALUE),
    "ssh scp sftp rsync cp tar mkdir docker podman psql pg_dump pg_restore find gcc": {},
}
_OPTIONS = {name: options for names, options in _OPTIONS_OF_PROGRAMS.items() for name in names.split()}
_OPTION = r"""-(?<![^\s\0"'\[(=]-)-?[A-Za-z][\w.-]{0,60}"""
_PROGRAM_OR_END = r"""(?<![^\s\0"'/(`])([a-z7][a-z_-]{1,14})(?=["']?,? )|(?<![\\,])\n|\0| \|\|? | && """
_BETWEEN_WORDS = r"""[ \t]{1,20}(?:\\\n\s{0,40})?|["'],\s{0,40}"""
_LONGEST_COMMAND = 4000

_GAP = r"""["']?(?:(?<=["']),\s{0,40}+|[ \t]{1,20}+)"""
_ARGUMENT = rf"""(?:{_GAP}(?:'[^'\n]{{0,200}}+|"[^"\n]{{0,200}}+|[^\s\0"']{{1,200}}+))"""
_FLAGS = rf"""(?:{_GAP}["']?(?:-\w{{1,9}}|\d\d?)\b){{0,6}}"""
_HAS_FLAG = rf"""{_FLAGS}{_GAP}["']?-\w{{0,9}}"""
# By a command's name, what comes between it and a secret that no option marks.
BEFORE_POSITIONAL_SECRET = {
    "requirepass": "",
    "masterauth": "",
    # With -n it takes no file.
    "htpasswd": rf"(?={_HAS_FLAG}b)(?:(?={_HAS_FLAG}n){_FLAGS}+|{_FLAGS}+{_ARGUMENT}){_ARGUMENT}",
    "rabbitmqctl": (
        rf"""{_ARGUMENT}{{0,6}}?{_GAP}["']?(?:add_user|change_password|authenticate_user){_ARGUMENT}"""
    ),
}


def positional_secrets(command: str, text: str) -> Iterator[Span]:
    pattern, position = compiled(command + BEFORE_POSITIONAL_SECRET[command] + _GAP), 0
    while found := pattern.search(text, position):
        value = value_at(text, found.end())
        position, spelled = value.end, text[value.start : value.end]
        if not is_placeholder(spelled) and not is_ordinary_word(spelled):
            yield value


def secrets_in_command_text(text: str) -> Iterator[Span]:
    program, read_to, position = "", 0, 0
    while found := compiled(_OPTION).search(text, position):
        position, word = found.end(), found[0]
        if (
            word.startswith("--")
            and word not in ("--user", "--proxy-user")
            and marking_of(word) is Marking.NONE
        ):
            continue
        if read_to < found.start() - _LONGEST_COMMAND:
            program, read_to = "", found.start() - _LONGEST_COMMAND
        for earlier in compiled(_PROGRAM_OR_END).finditer(text, read_to, found.start()):
            program = _program(earlier[1], program) if earlier[1] else ""
        read_to = found.start()
        option = _option(program, word)
        if not option:
            continue
        start = found.start() + len(option)
        gap = compiled(_BETWEEN_WORDS).match(text, start)
        if not gap and text[start : start + 1] == "=" and len(option) > 2:
            start += 1
        if not gap and compiled(r"""["'](?:[\s)\]]|$)""").match(text, start):
            continue  # The quote closes the command: 'uname -p'
        is_quoted_whole = not gap and text[found.start() - 1 : found.start()] in ("'", '"')
        value = value_at(text, gap.end() if gap else start)
        if is_quoted_whole and (whole := value_at(text, found.start() - 1)).end > value.end:
            value = Span(start, whole.end)
        spelled = text[value.start : value.end]
        if not compiled(_OPTION).fullmatch(spelled):
            position = max(position, value.end)
        if gap and (is_ordinary_word(spelled) or _is_usage(option, spelled)):
            continue
        if (kept := _public_part(program, option, spelled, is_attached=not gap)) is not None:
            position = max(position, value.end)
            yield Span(value.start + kept, value.end)
            program = "" if program == "sshpass" else program


def secrets_in_command_words(words: Sequence[object]) -> dict[int, int]:
    """By position, the words that end in a secret, and how many characters come before it."""
    found: dict[int, int] = {}
    program = ""
    for position, word in enumerate(words):
        if not isinstance(word, str) or position in found:
            continue
        name = word[-40:].rpartition("/")[2]
        if name in BEFORE_POSITIONAL_SECRET:
            rest = [
                str(each)[:80] if isinstance(each, str | int) else ""
                for each in words[position + 1 : position + 12]
            ]
            line = " ".join([name, *(compiled(r"""[\s\0"']|^$""").sub("_", each) for each in rest)])
            found |= {
                position + line.count(" ", 0, value.start): 0 for value in positional_secrets(name, line)
            }
        elif not word.startswith("-"):
            program = _program(name, program)
        elif (named := compiled(_OPTION).match(word)) and (option := _option(program, named[0])):
            is_attached = option != word
            start = len(option) + (len(option) > 2) if is_attached else 0
            holder = position if is_attached else position + 1
            value = words[holder] if holder < len(words) else None
            if isinstance(value, str | int) and not isinstance(value, bool):
                kept = _public_part(program, option, str(value)[start:], is_attached=is_attached)
                if kept is not None:
                    found[holder] = start + kept
                    program = "" if program == "sshpass" else program
    return found


def _program(word: str, current: str) -> str:
    """A program's name also occurs as an argument, as in `mysqldump -u docker`."""
    is_argument = _OPTIONS.get(current) and current != "sshpass"
    return word if word in _OPTIONS and not is_argument else current


def _options(program: str) -> dict[str, _Takes]:
    return _OPTIONS[program] if program else _LOGINS | {"-p": _Takes.ATTACHED_VALUE}


def _option(program: str, word: str) -> str:
    """The start of the word, if that is an option which may take a secret."""
    options = _options(program)
    is_named = marking_of(word) is not Marking.NONE
    is_attached = word[:2] in options and not word.startswith(("-pass", "-pwd"))
    if word in options or (is_named and not is_attached):
        return word
    if program == "curl" and compiled(r"-[sSfLkvi]+u").fullmatch(word):
        return word
    return word[:2] if word[:2] in options else ""


def _public_part(program: str, option: str, value: str, *, is_attached: bool) -> int | None:
    """How much of the option's value comes before the secret. None if it holds no secret."""
    takes = _options(program).get(option)
    if is_placeholder(value) or (not is_attached and compiled(r"--[a-z]|-[A-Za-z]$").match(value)):
        return None
    if takes is None and marking_of(option) is not Marking.NONE:
        return 0 if marks_secret(option, value) and not is_path(value) else None
    if takes in (_Takes.LOGIN, None):
        login = compiled(r"[^:%,]*[:%,]" if program in ("lftp", "smbclient", "rpcclient") else "[^:]*:")
        name = login.match(value)
        password = value[name.end() :] if name else ""
        if name and program == "curl" and not password:
            return 0  # An API key, given as the name.
        is_other = not program and (password.isdigit() or password.startswith("//"))
        return name.end() if name and not is_placeholder(password) and not is_other else None
    if (takes is _Takes.ATTACHED_VALUE and not is_attached) or (option == "-b" and "=" not in value):
        return None
    # An unknown program's -p may be -print, a port or a path.
    is_word = compiled(r".{0,4}|[a-z_-]+(?:=.*|\W*)|[\d:.]+|[/,\s].*").fullmatch(value)
    return None if is_word and not program else 0


def _is_usage(option: str, value: str) -> bool:
    """As in "usage: sync [--api-token API_TOKEN]". SECRET alone is too likely a password to pass for that."""
    return value == option.lstrip("-").replace("-", "_").upper() != "SECRET"
