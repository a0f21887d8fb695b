"""qtop serve."""

import os
from contextlib import suppress

import click

from qtop.config import load_settings
from qtop.errors import BadInput, NotFound, Unavailable
from qtop.monitor import Monitor
from qtop.targets import resolve_target


@click.command()
@click.option("--target", metavar="TARGET", help="What to serve: a SQLite file, a URL or @context.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=6780, show_default=True, type=click.IntRange(0, 65535), metavar="PORT")
@click.option("--tls-cert", metavar="FILE", help="Serve HTTPS with this certificate chain.")
@click.option("--tls-key", metavar="FILE", help="The certificate's private key.")
@click.option("--token-file", metavar="FILE", help="The full token that clients must send.")
@click.option("--read-only", is_flag=True, help="Refuse every change, whatever the token.")
@click.option("--target-token-file", metavar="FILE", help="The target's own token or password.")
@click.option("--ca-file", metavar="FILE", help="Trust this certificate authority for the target.")
@click.option("--allow-http", is_flag=True, help="Send the target's token over plain HTTP beyond loopback.")
@click.option("--stdio", is_flag=True, hidden=True)
def serve(
    target: str | None,
    host: str,
    port: int,
    tls_cert: str | None,
    tls_key: str | None,
    token_file: str | None,
    read_only: bool,
    target_token_file: str | None,
    ca_file: str | None,
    allow_http: bool,
    stdio: bool,
) -> None:
    """Serve the HTTP API and Prometheus metrics.

    Clients need the full token: the one in --token-file, server.token_file or QTOP_TOKEN, or else one that
    is generated once. It is never sent to the target.
    """
    if stdio:
        from qtop.server.stdio import serve_stdio

        serve_stdio(target, read_only=read_only)
        return

    from qtop.server.access import Tokens
    from qtop.server.app import build_app
    from qtop.server.listening import Listener

    if bool(tls_cert) != bool(tls_key):
        raise BadInput("HTTPS needs both --tls-cert and --tls-key.")
    settings = load_settings()
    served = resolve_target(
        target,
        settings,
        token_file=target_token_file,
        ca_file=ca_file,
        read_only=read_only,
        allow_http=allow_http,
    )
    # Taken out of the environment, where the target's source and any worker started from here would find it.
    tokens = Tokens(settings.server, token_file, os.environ.pop("QTOP_TOKEN", "").strip())
    with Monitor(served, settings, records=True) as monitor:
        listener = Listener(build_app(monitor, tokens.admit), host, port, tls_cert, tls_key)
        try:
            if _create_missing_store(monitor):
                _say(f"Created a new store in {served.label}")
        except Unavailable as error:
            _say(f"Warning: {error}")  # It may come up later. Until then, clients are told.
        _say(f"Serving {served.label}{' read-only' if served.read_only else ''} on {listener.url}")
        _say(f"The token is in {tokens.full_file or 'QTOP_TOKEN'}")
        if listener.is_exposed:
            _say("Warning: tokens and job data cross the network in the clear. Use --tls-cert and --tls-key.")
        listener.run()


def _create_missing_store(monitor: Monitor) -> bool:
    """Whether it made one. A store that exists is only read, so a role that may only read can serve it."""
    if monitor.target.kind not in ("sqlite", "postgres") or monitor.target.read_only:
        return False
    with suppress(NotFound):
        if monitor.poll(is_brief=True).store_exists:
            return False
    from qtop.stores import open_store

    open_store(monitor.target, monitor.settings.engine, create=True).close()
    return True


def _say(line: str) -> None:
    click.echo(line, err=True)
