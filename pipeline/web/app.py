"""The page's static files, and token authentication."""

import ipaddress
import secrets
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import PurePath
from typing import Any, Literal

from aiohttp import web
from aiohttp.typedefs import Handler

from pipeline.config.view_choices import ViewChoices
from pipeline.web.server import Server
from stages.utils.errors import EndostreamError

CONTENT_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
MAX_REQUEST_BYTES = 1 << 20


def _list_static_files(directory: Traversable, prefix: str) -> Iterator[tuple[str, Traversable]]:
    for file in directory.iterdir():
        if file.is_dir():
            yield from _list_static_files(file, f"{prefix}{file.name}/")
        elif PurePath(file.name).suffix in CONTENT_TYPES:
            yield prefix + file.name, file


STATIC_FILES = dict(_list_static_files(files(__package__) / "page", ""))


class Site:
    """A web application whose static files are public. Every other route requires the token."""

    def __init__(
        self,
        mode: Literal["live", "review"],
        address: str,
        routes: Iterable[web.RouteDef],
        on_shutdown: Iterable[Any] = (),
    ) -> None:
        self.mode = mode
        self.token = secrets.token_urlsafe(24)
        app = web.Application(
            middlewares=[self._authorize_request], client_max_size=MAX_REQUEST_BYTES
        )
        app.add_routes([*routes, web.get("/{file:.*}", self._serve_static_file)])
        app.on_response_prepare.append(_add_headers)
        app.on_shutdown.extend(on_shutdown)
        self.server = Server(app, address)

    @property
    def url(self) -> str:
        """The page's URL. The token is in the fragment, which browsers do not send to servers."""
        return f"{self.server.url}/#{self.token}"

    def close(self) -> None:
        if not self.server.loop.is_closed():
            self.server.close()

    @web.middleware
    async def _authorize_request(
        self, request: web.Request, handler: Handler
    ) -> web.StreamResponse:
        """Check the host (DNS rebinding), the origin (cross-site requests) and the token."""
        if _is_loopback(self.server.host) and not _is_loopback(request.url.host or ""):
            raise web.HTTPForbidden(text="wrong host")
        origin = request.headers.get("Origin")
        if origin and origin.partition("://")[2] != request.host:
            raise web.HTTPForbidden(text="wrong origin")
        request_token = request.query.get("token", "").encode(errors="replace")
        if "file" not in request.match_info and not secrets.compare_digest(
            request_token, self.token.encode()
        ):
            raise web.HTTPForbidden(text="wrong token")
        return await handler(request)

    async def _serve_static_file(self, request: web.Request) -> web.Response:
        if (name := request.match_info["file"] or "index.html") not in STATIC_FILES:
            raise web.HTTPNotFound
        text = STATIC_FILES[name].read_text("utf-8")
        if name == "index.html":
            text = text.replace("{mode}", self.mode)
        return web.Response(text=text, content_type=CONTENT_TYPES[PurePath(name).suffix])


def create_session_route(initial_choices: ViewChoices) -> web.RouteDef:
    """Return the route with which a page checks its token and gets its first choices."""

    async def get_session(_: web.Request) -> web.Response:
        return web.json_response({"choices": initial_choices.model_dump()})

    return web.get("/session", get_session)


def translate_errors(handler: Callable[[web.Request], Awaitable[web.Response]]) -> Handler:
    """Return a handler that answers with status 400 and the message if `handler` rejects input."""

    async def handle_request(request: web.Request) -> web.Response:
        try:
            return await handler(request)
        except (EndostreamError, ValueError) as error:
            return web.Response(status=400, body=str(error).encode(errors="replace"))

    return handle_request


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(SECURITY_HEADERS)


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
