"""Finds the line of a command's output that says why it failed."""

import re
from enum import Enum, auto
from typing import NamedTuple

from qtop.masking import mask_excerpt

_READ_LINES = 300
_READ_CHARACTERS = 400

_LOG_PREFIX = r"(?:[\W\d]|(?<=\d)[tz]\b|(?<=\d)t(?=\d)|info\b|[\w./-]{1,40}: )*+"
_CLEAN_UP = (
    rf"{_LOG_PREFIX}(?:(?:running |starting |performing )?clean(?:ing|ed)?[ -]?up|cleaning|tearing down"
    r"|teardown|(?:remov|delet|releas|unmount|unlock)(?:ing|ed)|lock released|rolling back|restoring"
    r"|stopping|shutting down|closing|exiting|done|finished|(?:good)?bye)\b"
)
# From the programs that an EXIT trap runs. They often fail because the script did.
_CLEAN_UP_ERROR = (
    r"(?:\S+: (?:line )?\d+: )?(?:rm|rmdir|unlink|umount|fusermount|p?kill): "
    r"|.*: no such (?:container|process)"
)
_FAILED_SO_CLEANING_UP = r"\b(?:failed|error|aborted)\W+(?:so )?(?:cleaning up|rolling back)\W*$"
# Part of a key, or no words at all. Never worth showing alone.
_UNREADABLE = r"[\w+/=]{40,}$|[\w+/]*=+$|-----(?:begin|end) |[\W_]*$"
_STACK_OR_TRACE = (
    r"\s+(?:at|from|file) |\t|\s*\.\.\. \d+ (?:more|common)|\s*#\d+ |\++ |node\.js v\d|goroutine \d"
    r"|traceback \(most|during handling of|the above exception|stack (?:back)?trace|require stack"
)
_HINT = (
    r"(?:[\w.-]+: +)?(?:hint|detail|note|help|context):|line \d+: .* from |\[(?:sql|parameters):"
    r"|(?:try|see|run|use) .*(?:--help|for (?:more|details|help|usage))|please make sure|and the repository"
    r"|more details here|curl failed to verify|establish a secure|how to fix it|\(background on this"
    r"|npm .*(?:complete log|_logs/)"
)
_PROGRESS = (
    r"make(?:\[\d+\])?: (?:entering|leaving)|\s*% total|[\s\d:.%kmg-]+$|sent [\d,.]+ bytes|total size is"
)
_WARNING = (
    r"warn(?:ing)?\b|deprecat|\bretrying\b|\bwill retry|\bignor(?:ed|ing)\b|\bnon-?fatal"
    r"|\b(?:0|no|without) (?:errors?|fail)|\b(?:errors?|failed|failures?)[:=] ?0\b"
)
# Says that something failed, after another line has said why.
_SUMMARY = (
    r"rsync error:|rsync: connection unexpectedly closed|lost connection$|scp: connection closed"
    r"|g?make(?:\[\d+\])?: (?:\*\*\* \[|\*\*\* waiting|target)|collect2:|\d+ errors?\b"
    r"|fatal: (?:could not read from remote|the remote end hung)|error: failed to push some"
    r"|begin failed--|compilation (?:failed in|terminated)|execution of .* aborted"
    r"|tar: (?:exiting with|error is not recoverable|child returned)|error: (?:could not compile|aborting)"
    rf"|{_LOG_PREFIX}(?:[\w.-]+ ){{0,2}}(?:failed|aborted|aborting|exit(?:ed)?)"
    r"(?:\W+(?:with|exit|status|code|rc|at|on|line|after|errors?|\d+s?)\b)*\W*$"
    rf"|{_LOG_PREFIX}(?:an )?error (?:(?:occurred )?(?:on|at|in) line \d+\W*$|occurred\W*$)"
)
_STEP_FAILED = r"\w failed\W*$"
_LABELLED_ERROR = (
    r"(?:error|exception|fatal|panic|critical)(?: ?\[\w+\]| \d+(?: \(\w+\))?)?[:\]]"
    r"""|(?:^\W*|\d\W+|level=|"level": ?")(?:error|fatal|critical)\b"""
    r"|^(?:curl: \(|caused by:|exception in thread|e: |failed )"
)
_ERROR_WORD = (
    r"(?<![\w/.-])(?:errors?|fail(?:ed|ure|s)?|cannot|can't|could not|couldn't|unable|denied|refused|rejected"
    r"|invalid|illegal|unknown|unexpected|unrecogni[sz]ed|unbound|undefined|unreachable|missing|forbidden"
    r"|no (?:such|space|route|rule)|not (?:found|permitted|allowed|set|known|a)|does(?: not|n't) exist"
    r"|timed out|exceeded|expired|corrupt(?:ed)?|killed|died|segmentation fault|out of memory|is full"
    r"|too many|read-only|broken pipe|reset by peer|unauthori[sz]ed)(?![\w/-]|\.\w)"
    r"| at \S+ line \d+[.,]"
)


class _Kind(Enum):
    LABELLED_ERROR = auto()
    ERROR = auto()
    CLEAN_UP_ERROR = auto()
    PLAIN = auto()
    SUMMARY = auto()
    WARNING = auto()
    DETAIL = auto()
    CLEAN_UP = auto()


class _Line(NamedTuple):
    text: str
    kind: _Kind


def error_line(stderr: str, output: str) -> str:
    """`output` is both streams together. Of lines that are equally likely, the last wins."""
    on_stderr = _lines(stderr)
    anywhere = on_stderr if output == stderr else _lines(output)
    line = (
        _last(on_stderr, _Kind.LABELLED_ERROR, _Kind.ERROR)
        or _last(anywhere, _Kind.LABELLED_ERROR)
        or (not _last(anywhere, _Kind.CLEAN_UP) and _last(on_stderr, _Kind.CLEAN_UP_ERROR))
        or _last(on_stderr, _Kind.PLAIN)
        or _last(anywhere, _Kind.ERROR)
        or _last(anywhere, _Kind.CLEAN_UP_ERROR)
        or _last(on_stderr, _Kind.SUMMARY)
        or _last(anywhere, _Kind.PLAIN)
        or _last(anywhere, _Kind.SUMMARY, _Kind.WARNING)
        or _last(anywhere, *_Kind)
    )
    # A plain line may be the cause, or only progress. So the script's own last word goes with it.
    if line == _last(on_stderr, _Kind.PLAIN):
        closing = _last(on_stderr, _Kind.PLAIN, _Kind.SUMMARY)
        if closing != line and re.search(_STEP_FAILED, closing, re.IGNORECASE):
            return f"{mask_excerpt(closing, output)} (after: {mask_excerpt(line, output)})"
    return mask_excerpt(line, output)


def _last(lines: list[_Line], *kinds: _Kind) -> str:
    return next((line.text for line in reversed(lines) if line.kind in kinds), "")


def _lines(text: str) -> list[_Line]:
    lines: list[_Line] = []
    in_traceback = False
    for line in text.rsplit("\n", _READ_LINES)[-_READ_LINES:]:
        start = line[:_READ_CHARACTERS].rstrip().lower()
        if re.match(_UNREADABLE, start.lstrip()):
            continue
        if in_traceback:  # Python's frames and source lines are indented, and the exception is not.
            in_traceback = start[0].isspace()
            kind = _Kind.DETAIL if in_traceback else _Kind.LABELLED_ERROR
        else:
            in_traceback = start.startswith(("traceback (most", '  file "'))
            continues_detail = start.startswith("  ") and lines and lines[-1].kind is _Kind.DETAIL
            kind = _Kind.DETAIL if continues_detail else _kind(start)
        lines.append(_Line(line.strip(), kind))
    return lines


def _kind(line: str) -> _Kind:
    if any(re.match(pattern, line) for pattern in (_STACK_OR_TRACE, _HINT, _PROGRESS)):
        return _Kind.DETAIL
    if re.search(_FAILED_SO_CLEANING_UP, line):
        return _Kind.CLEAN_UP
    if re.match(_SUMMARY, line):
        return _Kind.SUMMARY
    if re.match(_CLEAN_UP_ERROR, line):
        return _Kind.CLEAN_UP_ERROR
    label, warning = re.search(_LABELLED_ERROR, line), re.search(_WARNING, line)
    if warning and not (label and label.start() < warning.start()):
        return _Kind.WARNING
    if label:
        return _Kind.LABELLED_ERROR
    if line.startswith("  "):
        return _Kind.DETAIL
    is_error = re.search(_ERROR_WORD, line)
    if re.match(_CLEAN_UP, line) and not (is_error and ":" in line[is_error.start() :]):
        return _Kind.CLEAN_UP
    return _Kind.ERROR if is_error else _Kind.PLAIN
