"""Listening on loopback."""

import secrets
import socket

import uvicorn

from s3store import Archive, ConfigError
from s3store.ui.app import create_app


class Dashboard:
    """The dashboard of an archive, on 127.0.0.1. A `port` of 0 takes any that is free.

    The port is taken at once, so `url` can be handed out before `serve` is called.
    """

    def __init__(self, archive: Archive, *, port: int = 0, read_only: bool = False) -> None:
        try:
            self._listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            reason = str(error.strerror).partition(" (")[0]
            raise ConfigError(f"Cannot listen on port {port}: {reason}. Choose another.") from None
        # Connections inherit this. Without it, a page's body waits 40 ms behind its headers.
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        token = secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/{token}/"
        config = uvicorn.Config(
            create_app(archive, token, read_only=read_only or archive.settings.read_only),
            access_log=False,  # Every line of that log would hold the token.
            log_config=None,
            lifespan="off",
            proxy_headers=False,
            timeout_graceful_shutdown=2,
            ws="none",
        )
        self._server = uvicorn.Server(config)

    def serve(self) -> None:
        """Answer requests until Ctrl-C or `stop`."""
        with self._listener:
            self._server.run([self._listener])

    def stop(self) -> None:
        """Make `serve` return. It may be called from another thread."""
        self._server.should_exit = True
