"""A stand-in for Helix Swarm on loopback, which answers as its manual and source say."""

import json
import threading
import time
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USER, TICKET = "admin", "0123456789ABCDEF0123456789ABCDEF"


class Swarm:
    def __init__(self, label=None):
        self.status = {"workers": 2, "maxWorkers": "3", "workerLifetime": "595s", "pingError": False}
        self.tasks = {}
        self.lists_tasks = True
        self.clock_offset_s = 0
        self.requests = []
        self._prefix = f"/{label}" if label else ""
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.swarm = self
        self.origin = f"swarm+http://{USER}@127.0.0.1:{self._server.server_port}"
        self.target = self.origin + self._prefix
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *raised):
        self.stop()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def now(self):
        return time.time() + self.clock_offset_s

    def add_task(self, kind, subject, due_in_s=0, data=None):
        due = int(self.now() + due_in_s)
        name = f"{due}.0000.{len(self.tasks)}"
        self.tasks[name] = {
            "file": f"/data/queue/{name}",
            "time": due,
            "type": kind,
            "id": subject,
            "data": data,
        }
        return name

    def answer(self, path, authorization):
        self.requests.append(path)
        if not path.startswith(self._prefix + "/"):
            return 302, ""
        if authorization != "Basic " + b64encode(f"{USER}:{TICKET}".encode()).decode():
            return 401, "<html><body>Unauthorized</body></html>"
        future = {name: task for name, task in self.tasks.items() if task and task["time"] > self.now()}
        current = {name: task for name, task in self.tasks.items() if name not in future}
        match path.removeprefix(self._prefix):
            case "/queue/status":
                return 200, json.dumps({"tasks": len(current), "futureTasks": len(future), **self.status})
            case "/queue/tasks" if self.lists_tasks:
                groups = {"currentTasks": current, "futureTasks": future}
                return 200, json.dumps(
                    {"tasks": {key: group for key, group in groups.items() if group} or []}
                )
            case "/queue/worker" | "/queue/worker?retire=1":
                self.status["workers"] += self.status["workers"] < int(self.status["maxWorkers"])
                return 200, ""
        return 404, "<html><body>Page Not Found</body></html>"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = self.server.swarm.answer(self.path, self.headers["Authorization"])
        self.send_response_only(status)
        self.send_header("Date", self.date_time_string(self.server.swarm.now()))
        self.send_header("Content-Length", str(len(body)))
        if status == 302:
            self.send_header("Location", "/")
        self.end_headers()
        self.wfile.write(body.encode())
