"""What can stand between qtop and PostgreSQL, on loopback."""

import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

from tests.support import eventually, free_port, program


class Link:
    """A TCP relay that can go silent, as a cut cable does: nothing arrives and nothing is refused."""

    def __init__(self, upstream_port):
        self._upstream = ("127.0.0.1", upstream_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = [self._listener]
        self._is_whole = threading.Event()
        self._is_whole.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._is_whole.clear()

    def mend(self):
        self._is_whole.set()

    def close(self):
        self.mend()
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = [self._listener.accept()[0], socket.create_connection(self._upstream)]
                self._sockets += ends
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._relay, args=pair, daemon=True).start()

    def _relay(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(65536), self._is_whole.wait())[0]:
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


@contextmanager
def pgbouncer(postgres, mode):
    port = free_port()
    settings = postgres.folder / f"pgbouncer-{port}.ini"
    settings.write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=postgres\n[pgbouncer]\n"
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = any\npool_mode = {mode}\n"
    )
    if postgres.user:
        shutil.chown(settings, postgres.user)

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program("pgbouncer"), "-q", settings], user=postgres.user) as process:
        try:
            eventually(is_listening)
            yield port
        finally:
            process.kill()
