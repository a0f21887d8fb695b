"""A throwaway RabbitMQ with its management API. Every listener is on loopback, and so is its own epmd."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil

from tests.support import ROOT, eventually, free_port, program
from tests.support.installing import installed

_CONFIG = """
listeners.tcp.1 = 127.0.0.1:{amqp_port}
management.tcp.ip = 127.0.0.1
management.tcp.port = {port}
collect_statistics_interval = {statistics_ms}
disk_free_limit.absolute = 1MB
"""
_CLIENTS = "celery==5.7.0", "dramatiq[rabbitmq]==2.2.1"
_ERLANG_FLAGS = "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}"


class RabbitServer:
    def __init__(self, folder, statistics_ms=500):
        self.port, self.amqp_port = free_port(), free_port()
        self.url = f"amqp://guest:guest@127.0.0.1:{self.amqp_port}"
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{self.port}/api", auth=("guest", "guest"), trust_env=False, timeout=60
        )
        # Debian's wrappers in /usr/sbin would use the system's folders and user.
        self._bin = Path(program("rabbitmq-server", "/usr/lib/rabbitmq/bin")).parent
        self._folder, self._exits = folder, ExitStack()
        config = _CONFIG.format(port=self.port, amqp_port=self.amqp_port, statistics_ms=statistics_ms)
        (folder / "rabbitmq.conf").write_text(config)
        (folder / "plugins").write_text("[rabbitmq_management].")
        self._environment = os.environ | {
            "HOME": str(folder),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(free_port()),
            "ERL_FLAGS": _ERLANG_FLAGS,
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "none"),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder / "log"),
        }

    def __enter__(self):
        with self._exits as exits:
            exits.enter_context(self.http)
            self._epmd = self._spawn(program("epmd"))
            self.process = self._spawn(self._bin / "rabbitmq-server")
            eventually(self._is_up, timeout=180, what="RabbitMQ to start")
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *raised):
        self._exits.close()

    def put(self, path, **body):
        self.http.put(path, json=body).raise_for_status()

    def target(self, user, tags="monitoring", vhosts=("%2F",)):
        """Adds a user who may do nothing to any queue."""
        self.put(f"/users/{user}", password="hunter2", tags=tags)
        for vhost in vhosts:
            self.put(f"/permissions/{vhost}/{user}", configure="^$", write="^$", read="^$")
        return f"rabbitmq+http://{user}:hunter2@127.0.0.1:{self.port}"

    def publish(self, queue, count, vhost="%2F", **properties):
        message = {
            "routing_key": queue,
            "properties": properties,
            "payload": "",
            "payload_encoding": "string",
        }
        for _ in range(count):
            assert self.http.post(f"/exchanges/{vhost}/amq.default/publish", json=message).json()["routed"]

    def evaluate(self, erlang):
        command = [self._bin / "rabbitmqctl", "eval", erlang]
        return subprocess.check_output(command, env=self._environment, cwd=self._folder, text=True)

    def python(self, *arguments):
        """Starts Python with Celery, Dramatiq and rabbitmq_apps.py, for this broker."""
        pip = [sys.executable, "-m", "pip", "install", "--target", ".", *_CLIENTS]
        paths = os.pathsep.join(map(str, [installed("amqp-clients", pip), ROOT]))
        return self._spawn(sys.executable, *arguments, PYTHONPATH=paths, AMQP_URL=self.url, C_FORCE_ROOT="1")

    def listeners(self):
        sockets = []
        for process in [
            self._epmd.pid,
            *(each.pid for each in psutil.Process(self.process.pid).children(True)),
        ]:
            with suppress(psutil.Error):
                sockets += psutil.Process(process).net_connections()
        return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}

    def _spawn(self, *command, **environment):
        process = subprocess.Popen(
            command,
            env=self._environment | environment,
            cwd=self._folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        self._exits.callback(kill_tree, process)
        return process

    def _is_up(self):
        assert self.process.poll() is None, f"RabbitMQ has exited; see {self._folder}/log"
        with suppress(httpx.TransportError, OSError), socket.create_connection(("127.0.0.1", self.amqp_port)):
            return self.http.get("/overview").is_success


def kill_tree(process):
    if process.poll() is None:
        for each in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()
