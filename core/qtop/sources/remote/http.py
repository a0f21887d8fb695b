"""An http(s) target that is a qtop server."""

from qtop.config import Settings
from qtop.sources.base import Source
from qtop.sources.remote.client import NotQtop, RemoteSource
from qtop.sources.support.http import HttpClient
from qtop.targets import Target


class QtopServer(RemoteSource):
    def detect(self) -> bool:
        try:
            self.capabilities()
        except NotQtop as other:
            if other.status not in (200, 404, 406):  # Such as a proxy's 502, with qtop down behind it.
                raise
            return False
        return True


def open_source(target: Target, settings: Settings) -> Source:
    return QtopServer(HttpClient(target))
