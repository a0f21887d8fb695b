"""What the operating system knows that SQLite does not say."""

import functools
import os
import re
import sys
import time
from pathlib import Path

from qtop.stores.sqlite.files import write_lock_holder

_NETWORK_FILE_SYSTEMS = (
    r"nfs\d?|cifs|smb\w*|afs|ceph|lustre|9p|gpfs|beegfs|fuse\.(?:sshfs|glusterfs|ceph\S*|s3fs|rclone)"
)
_STALLED_S = 2
_NEARLY_FULL_BYTES = 256 * 1024


@functools.cache
def boot_id() -> str:
    if sys.platform == "darwin":
        return _output_of("/usr/sbin/sysctl", "-n", "kern.bootsessionuuid")[:8]
    return Path("/proc/sys/kernel/random/boot_id").read_text()[:8]


def is_on_network(folder: Path) -> bool:
    if sys.platform == "darwin":
        return "\n" not in _output_of("/bin/df", "-l", str(folder))
    return is_network_mount(folder, Path("/proc/self/mounts").read_text(errors="replace"))


def is_network_mount(folder: Path, mounts: str) -> bool:
    kinds = {line.split()[1].replace("\\040", " "): line.split()[2] for line in mounts.splitlines()}
    kind = next((kinds[str(each)] for each in (folder, *folder.parents) if str(each) in kinds), "")
    return bool(re.fullmatch(_NETWORK_FILE_SYSTEMS, kind))


def write_fault(path: Path) -> str | None:
    disk = os.statvfs(path)
    if disk.f_flag & os.ST_RDONLY or not path.stat().st_mode & 0o222:
        return "the store is unwritable: its file or file system is read-only"
    if disk.f_blocks and disk.f_bavail * disk.f_frsize < _NEARLY_FULL_BYTES:
        return "the store's disk is full"
    if (holder := stalled_writer(path)) is not None:
        return f"the store is locked by process {holder or 'unknown'}: nothing can be written"
    return None


def stalled_writer(path: Path) -> int | None:
    """The process that holds the write lock and writes nothing; 0 if it is in another container."""
    try:
        holder = write_lock_holder(path)
        for _ in range(6):
            if holder is None or abs(time.time() - Path(f"{path}-wal").stat().st_mtime) < _STALLED_S:
                return None
            time.sleep(0.05)
            if write_lock_holder(path) != holder:
                return None
    except FileNotFoundError:
        return None
    return holder


def _output_of(*command: str) -> str:
    import subprocess

    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
