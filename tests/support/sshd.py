"""A real sshd on loopback with its own keys, and an `ssh` that knows only that server."""

import contextlib
import getpass
import os
import shlex
import socket
import subprocess
from pathlib import Path

import psutil

from tests.support import QTOP, eventually, free_port, program


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Sshd:
    """Put `path` in PATH to use it. Each login runs the shell script `rc` first, in the folder `home`."""

    def __init__(self, folder):
        if os.geteuid() == 0:  # Run by root, sshd needs the empty folder that its service would make.
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
        self.folder, self.home, self.port = folder, folder / "remote-home", free_port()
        self.url = f"ssh://{getpass.getuser()}@127.0.0.1:{self.port}"
        self.path = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
        self.rc, self.known_hosts, self.authorized_keys = (
            folder / name for name in ("rc", "known", "allowed")
        )
        self.home.mkdir()
        for key in ("host_key", "user_key"):
            subprocess.run(
                [program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True
            )
        self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {(folder / 'host_key.pub').read_text()}")
        self.authorized_keys.write_text((folder / "user_key.pub").read_text())
        self.rc.touch()
        self._configure_server()
        self._configure_client()
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *raised):
        self.stop()

    def start(self):
        command = [program("sshd"), "-D", "-f", self.folder / "sshd_config", "-E", self.folder / "sshd.log"]
        self._process = subprocess.Popen(command)
        eventually(lambda: is_listening(self.port), what="sshd")

    def stop(self):
        """Cuts its open connections too, as a lost network would."""
        if self._process.poll() is None:
            connections = [each for each in self.descendants() if each.name().startswith("sshd")]
            self._process.terminate()
            self._process.wait()
            for each in connections:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()

    def descendants(self):
        return psutil.Process(self._process.pid).children(recursive=True)

    def _configure_server(self):
        (self.folder / "banner").write_text("Authorised use only.\n")
        (self.home / "config.toml").touch(0o600)
        (self.folder / "login").write_text(
            f"export PATH={Path(QTOP).parent}:/usr/bin:/bin QTOP_CONFIG={self.home}/config.toml\n"
            f'cd "$HOME"\n. {self.rc}\neval "exec $SSH_ORIGINAL_COMMAND"\n'
        )
        (self.folder / "sshd_config").write_text(f"""
            ListenAddress 127.0.0.1:{self.port}
            HostKey {self.folder}/host_key
            AuthorizedKeysFile {self.authorized_keys}
            Banner {self.folder}/banner
            SetEnv HOME={self.home}
            ForceCommand /bin/sh {self.folder}/login
            PidFile none
            StrictModes no
            PermitUserRC no
            PasswordAuthentication no
            KbdInteractiveAuthentication no
            DisableForwarding yes
        """)

    def _configure_client(self):
        (self.folder / "ssh_config").write_text(f"""
            Host box
                HostName 127.0.0.1
                Port {self.port}
                RequestTTY force
                RemoteCommand exit 3
            Host *
                IdentityFile {self.folder}/user_key
                IdentitiesOnly yes
                IdentityAgent none
                UserKnownHostsFile {self.known_hosts}
                GlobalKnownHostsFile /dev/null
                KexAlgorithms curve25519-sha256
        """)
        wrapper = self.folder / "bin" / "ssh"
        wrapper.parent.mkdir()
        wrapper.write_text(
            f'#!/bin/sh\nexec {shlex.quote(program("ssh"))} -F {self.folder}/ssh_config "$@"\n'
        )
        wrapper.chmod(0o700)
