"""Keeps a tracker in the state folder, where this user's other `qtop watch` processes share it."""

import fcntl
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import blake2b
from pathlib import Path

import msgspec

from qtop.config import writable_state_folder
from qtop.errors import QtopError
from qtop.notify.tracking import Tracker


class StateFile:
    """If the file cannot be written, as on a full disk, the tracker goes on in memory."""

    def __init__(self, receiver: str, subject: str, on_fault: Callable[[str], object]) -> None:
        identity = os.fsencode(f"{receiver}\n{subject}")
        self.name = blake2b(identity, digest_size=12).hexdigest()
        self._on_fault = on_fault
        self._tracker, self._saved = Tracker(), b""  # The file's content, as last read or written.
        self._path: Path | None = None
        self._in_use = threading.Lock()

    @contextmanager
    def tracker(self) -> Iterator[Tracker]:
        """Nobody else has it meanwhile. Changes are saved at the end."""
        with self._in_use, self._locked(".lock"):
            with suppress(OSError, QtopError, msgspec.DecodeError):
                if (data := self._file().read_bytes()) != self._saved:
                    self._tracker, self._saved = msgspec.msgpack.decode(data, type=Tracker), data
            yield self._tracker
            self._save()

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Held from reading a message to removing it, so that two processes cannot both send it."""
        with self._locked(".sending"):
            yield

    def _file(self) -> Path:
        if self._path is None:
            folder = writable_state_folder() / "notify"
            folder.mkdir(0o700, exist_ok=True)
            self._path = folder / self.name
        return self._path

    @contextmanager
    def _locked(self, suffix: str) -> Iterator[None]:
        with ExitStack() as stack:
            with suppress(OSError, QtopError):
                fcntl.flock(stack.enter_context(self._file().with_suffix(suffix).open("w")), fcntl.LOCK_EX)
            yield

    def _save(self) -> None:
        if (data := msgspec.msgpack.encode(self._tracker)) == self._saved:
            return
        try:
            draft = self._file().with_suffix(".new")
            draft.write_bytes(data)
            draft.replace(self._file())
            self._saved = data
        except (OSError, QtopError) as error:
            self._path = None
            self._on_fault(f"Cannot save what has been sent, so a restart may repeat it: {error}")
