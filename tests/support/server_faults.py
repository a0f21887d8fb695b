"""A loopback server that sends whatever bytes a test tells it to."""

import contextlib
import socketserver
import threading


def http(status, body=b"", **headers):
    fields = {"Content-Length": len(body), "Connection": "close"}
    fields |= {name.replace("_", "-"): value for name, value in headers.items()}
    lines = [f"HTTP/1.1 {status} X", *(f"{name}: {value}" for name, value in fields.items()), "", ""]
    return "\r\n".join(lines).encode() + body


class ScriptedServer(socketserver.ThreadingTCPServer):
    """`script` is the reply, or a function from the request's text to the reply's chunks."""

    daemon_threads = True

    def __init__(self, script=b""):
        super().__init__(("127.0.0.1", 0), None)
        self.script, self.requests, self.closing = script, [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def finish_request(self, connection, address):
        with contextlib.suppress(ConnectionError):
            self.requests.append(request := connection.recv(65536).decode("latin-1"))
            for chunk in self.script(request) if callable(self.script) else [self.script]:
                connection.sendall(chunk)

    def __exit__(self, *raised):
        self.closing.set()
        self.shutdown()
        self.server_close()
