"""A Dask scheduler whose web pages answer only to whoever has the link that the driver prints.

TLS does not cover these pages, and Dask serves its logs and call stacks there even without a dashboard.
"""

import secrets
from collections.abc import Callable
from functools import cache
from typing import Any

import distributed
from distributed.utils import format_dashboard_link
from tornado import httputil, routing, web

from marginbench._config.cluster import LOOPBACK

# The link must be printed whole, and the terminal masks any parameter with a name such as "token".
_TOKEN_PARAMETER = "access"


class TokenScheduler(distributed.Scheduler):
    """Asks for a random token on every route, including any that a site's config adds.

    The dashboard is set up at its first visit, since importing Bokeh would delay every sweep.
    """

    def __init__(self, *, dashboard: bool | None = None, http_prefix: str = "/", **options: Any) -> None:
        self._has_dashboard = options.get("dashboard_address") is not None if dashboard is None else dashboard
        self._prefix = http_prefix
        super().__init__(dashboard=False, http_prefix=http_prefix, **options)

    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        super().start_http_server(*arguments, **options)
        # Browsers send a host's cookies to all of its ports, so each scheduler names its own.
        self._gate = _TokenGate(cache(self._pages), cookie=f"marginbench-{self.http_server.port}")
        self.http_server.request_callback = self._gate

    def _pages(self) -> web.Application:
        if self._has_dashboard:
            from distributed.dashboard.scheduler import connect

            connect(self.http_application, self.http_server, self, prefix=self._prefix)
        return self.http_application

    @property
    def dashboard_link(self) -> str:
        # Dask's own link names the scheduler's host, where the same port may be another user's.
        host = LOOPBACK if self.http_server.address == LOOPBACK else self.ip
        link = format_dashboard_link(host, self.http_server.port)
        return f"{link}{'&' if '?' in link else '?'}{_TOKEN_PARAMETER}={self._gate.token}"


class _TokenGate(routing.Router):
    """Passes on the requests that have the token in a cookie, and sends all others to ``_SignIn``."""

    def __init__(self, pages: Callable[[], web.Application], cookie: str) -> None:
        self.token, self.cookie, self._pages = secrets.token_hex(16), cookie, pages
        self._sign_in = web.Application(default_handler_class=_SignIn, default_handler_args={"gate": self})

    def accepts(self, token: str) -> bool:
        return token.isascii() and secrets.compare_digest(token, self.token)

    def find_handler(self, request: httputil.HTTPServerRequest, **options: Any) -> httputil.HTTPMessageDelegate:
        cookie = request.cookies.get(self.cookie)
        application = self._pages() if cookie and self.accepts(cookie.value) else self._sign_in
        return application.find_handler(request, **options)


class _SignIn(web.RequestHandler):
    """Exchanges the link's token for a cookie, which the browser then sends for each page, script and websocket."""

    def initialize(self, gate: _TokenGate) -> None:
        self._gate = gate

    def prepare(self) -> None:
        if self._gate.accepts(self.get_query_argument(_TOKEN_PARAMETER, "")):
            self.set_cookie(self._gate.cookie, self._gate.token, httponly=True, samesite="Lax")
            # Relative, since a proxy such as JupyterHub's may serve the page under another path.
            self.redirect(f"./{self.request.path.rpartition('/')[2]}")
        else:
            self.set_status(403)
            self.finish("Open the link that marginbench printed, with its token.")
