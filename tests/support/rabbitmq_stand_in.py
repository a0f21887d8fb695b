"""A stand-in for RabbitMQ's management API, in the shapes that 3.10 sends. It can show any past."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def queue_row(name, ready=0, unacknowledged=0, consumers=0, for_s=0, per_second=None, **columns):
    """A queue that has had these lengths for `for_s`, and whose counters rise at these rates."""
    now = int(time.time())

    def samples(value_at):
        ages = range(0, 361, 5)
        return [{"sample": int(value_at(age)), "timestamp": (now - age) * 1000} for age in ages]

    row = {"name": name, "vhost": "/", "type": "classic", "state": "running", "node": "rabbit@a"}
    row |= {"consumers": consumers, "arguments": {}, "message_stats": {}}
    for column, length in {"messages_ready": ready, "messages_unacknowledged": unacknowledged}.items():
        row[column] = length
        row[f"{column}_details"] = {"samples": samples(lambda age, length=length: length * (age <= for_s))}
    for counter, rate in (per_second or {}).items():
        details = {"rate": rate, "samples": samples(lambda age, rate=rate: rate * (1000 - age))}
        row["message_stats"] |= {counter: rate * 1000, f"{counter}_details": details}
    return row | columns


def replies_with(*queues):
    """By the last part of their path. "samples" answers a request for a page of queues."""
    return {
        "overview": {"management_version": "3.10.8", "rates_mode": "basic", "disable_stats": False},
        "queues": list(queues),
        "samples": {"items": list(queues)},
        "consumers": [],
        "vhosts": [{"name": "/", "messages_ready": 0}],
        "nodes": [{"name": "rabbit@a", "running": True, "mem_alarm": False, "partitions": []}],
    }


def reply_to(replies, address):
    path, _, query = address.partition("?")
    return replies.get("samples" if "page=" in query else path.rpartition("/")[2])


class RabbitStandIn:
    def __init__(self, *queues):
        self.replies, self.requests = replies_with(*queues), []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.broker = self
        self.target = f"rabbitmq+http://qtop@127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *raised):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        broker = self.server.broker
        broker.requests.append(self.path)
        reply = reply_to(broker.replies, self.path)
        body = json.dumps(reply).encode()
        self.send_response_only(404 if reply is None else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
