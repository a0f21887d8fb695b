"""Receivers of notifications, on loopback."""

import json
import threading
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from tests.support import free_port


class WebReceiver:
    """It takes what Apprise's json:// posts. While `is_down`, it answers 503."""

    def __init__(self):
        self.messages, self.refused, self.is_down = [], 0, False
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                is_down = receiver.is_down
                receiver.refused += is_down
                receiver.messages += [] if is_down else [body]
                self.send_response(503 if is_down else 200)
                self.end_headers()

            def log_message(self, *line):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"json://127.0.0.1:{self._server.server_port}/hook/T0pS3cretPath"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *raised):
        self._server.shutdown()
        self._server.server_close()


class MailReceiver:
    def __init__(self):
        self.messages, port = [], free_port()
        self._controller = Controller(self, hostname="127.0.0.1", port=port)
        self.url = f"mailto://127.0.0.1:{port}?from=qtop@example.com&to=ops@example.com"

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *raised):
        self._controller.stop()

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"
