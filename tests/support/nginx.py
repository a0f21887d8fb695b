"""A real nginx on loopback, in front of one server."""

import contextlib
import subprocess

from tests.support import eventually, free_port, program
from tests.support.sshd import is_listening

_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port};
        location / {{ return 404; }}
        location /qtop/ {{
            proxy_pass {upstream}/;
            proxy_set_header X-Forwarded-For $remote_addr;
            client_max_body_size 8m;
        }}
    }}
}}
"""


@contextlib.contextmanager
def nginx(folder, upstream):
    """Yields its URL. `upstream` is under /qtop/."""
    port = free_port()
    (folder / "nginx.conf").write_text(_CONFIG.format(port=port, upstream=upstream))
    command = [program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "nginx.log"]
    with subprocess.Popen(command) as process:
        try:
            eventually(lambda: is_listening(port), what="nginx")
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
