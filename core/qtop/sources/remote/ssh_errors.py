"""Why an ssh session ended before qtop answered, from its exit status and what it printed."""

import re

from qtop.errors import QtopError, Refused, Unavailable
from qtop.text import clean

_SSH_FAILED = 255
_NO_SUCH_COMMAND = 127
_NETWORK_FAULT = re.compile(
    r"Could not resolve|Connection refused|timed out|No route to host|is unreachable|open failed: connect"
)
# ssh's last words when a jump host or ProxyCommand has ended. Any cause comes before them.
_PROXY_ENDED = re.compile(r"kex_exchange_identification|UNKNOWN port 65535|stdio forwarding failed")


def explain_exit(host: str, status: int, stderr: str, last_printed: str) -> QtopError:
    """A `Refused` where trying again at once could get this host banned."""
    lines = [clean(line.strip(), 300).rstrip(".") for line in stderr.splitlines() if line.strip()]
    if status == _SSH_FAILED:
        return _explain_failed_login(host, lines)
    # Both streams, because stderr may hold only the server's banner.
    last = "; ".join(filter(None, [*lines[-1:], clean(last_printed, 300).rstrip(".")]))
    if status == _NO_SUCH_COMMAND or "qtop: Command not found" in last:
        return Unavailable(
            f"qtop is not on the PATH that ssh commands get on {host}. "
            "Install it there, or link it into /usr/local/bin."
        )
    return Unavailable(f"qtop did not start on {host}: {last or f'exit status {status}'}.")


def _explain_failed_login(host: str, lines: list[str]) -> QtopError:
    said = "\n".join(lines)
    has_proxy_ended = "UNKNOWN port 65535" in said
    who = f"the jump host for {host}" if has_proxy_ended else host
    if "Host key verification failed" in said:
        if "IDENTIFICATION HAS CHANGED" in said or "REVOKED HOST KEY" in said:
            return Refused(f"The host key of {who} has changed. Run ssh to it by hand, and heed its warning.")
        return Refused(f"The host key of {who} is not known. Run ssh to it once by hand to check the key.")
    if "authentication failures" in said:
        return Refused(
            f"ssh offered {who} more keys than it will try. "
            "Name the right one with IdentityFile and IdentitiesOnly in your ssh configuration."
        )
    if "Permission denied (" in said:
        if unusable := re.search(r"(?m)^(Load key|no such identity:) .*", said):
            return Refused(f"ssh has no key that {who} accepts. {unusable[0]}.")
        return Refused(
            f"{who} refused your ssh key. Check the user, and load the key with ssh-add: "
            "qtop cannot ask for a password or passphrase."
        )
    if bad_line := re.search(r"(?m)^.* line \d+: .*", said):
        return Unavailable(f"ssh cannot use its configuration: {bad_line[0]}.")
    if faults := [line for line in lines if _NETWORK_FAULT.search(line)]:
        return Unavailable(f"Cannot reach {host} with ssh: {faults[-1].removeprefix('ssh: ')}.")
    # A jump host's own ssh takes none of qtop's options, so it may be quiet about a refused key.
    causes = [line for line in lines if not _PROXY_ENDED.search(line)]
    silence = "its jump host or ProxyCommand ended, perhaps refusing your key" if has_proxy_ended else None
    reason = causes[-1] if causes else silence or "it ended and gave no reason"
    return Refused(f"Cannot log in to {host} with ssh: {reason}. Run ssh -v to it by hand to see why.")
