"""An HTTP server in a thread of its own."""

import asyncio
import socket
import threading
from urllib.parse import urlsplit

from aiohttp import web

from stages.utils.errors import InputError, get_error_message

LOOPBACK = "127.0.0.1"


class Server:
    """Serves `app` at `address`: HOST:PORT, or a port on loopback. Port 0 selects a free one."""

    def __init__(self, app: web.Application, address: str) -> None:
        try:
            parts = urlsplit(f"//:{address}" if address.isdecimal() else f"//{address}")
            self.host = parts.hostname or LOOPBACK
            port = parts.port or 0
            family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
            listener = socket.create_server((self.host, port), family=family)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot serve at {address}: {get_error_message(error)}") from error
        self.port = listener.getsockname()[1]
        self.loop = asyncio.new_event_loop()
        # The access log is disabled, because a request URL can contain the token.
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.3)
        self._thread = threading.Thread(target=self.loop.run_forever, name="web", daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start_site(listener), self.loop).result()

    @property
    def url(self) -> str:
        host = socket.gethostname() if self.host in ("0.0.0.0", "::") else self.host
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self.loop).result()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    async def _start_site(self, listener: socket.socket) -> None:
        await self._runner.setup()
        await web.SockSite(self._runner, listener).start()
