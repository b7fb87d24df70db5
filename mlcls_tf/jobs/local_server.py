"""A web server that, unless told otherwise, only this machine's own pages and programs can use."""

import errno
import ipaddress
import re
import socket

from mlcls_tf.runtime import extras
from tfrecords_tools.base.errors import UserError

with extras.needed("label"):
    import uvicorn
    from starlette.datastructures import Headers, MutableHeaders
    from starlette.responses import JSONResponse
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOOPBACK = "127.0.0.1"
# Any port is allowed, because a tunnel such as ssh -L may give the page another.
_OWN_HOST = re.compile(r"(127(\.\d{1,3}){3}|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class OwnPagesOnly:
    """Middleware that refuses what another site could make the user's browser send."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = JSONResponse(
            {"error": "This server answers only on localhost, and no other site."}, 403
        )
        await (self._app if _is_own(scope) else refusal)(scope, receive, send_with_headers)


def _is_own(scope: Scope) -> bool:
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    # A browser sends no Origin for an image or a link, but it does say which site asked.
    is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    return (
        bool(_OWN_HOST.fullmatch(host))
        and headers.get("origin", f"http://{host}") == f"http://{host}"
        and (not is_foreign or scope["path"] == "/")
    )


def listen(port: int | None, usual: int = 0, host: str = _LOOPBACK) -> socket.socket:
    """A socket at `host`. Without a `port`, it is at the `usual` one or else at any free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, usual if port is None else port), family=family)
    except (OSError, TypeError) as error:  # The latter is for a name that cannot be encoded.
        if port is None:
            return listen(0, host=host)
        if getattr(error, "errno", None) in (errno.EADDRINUSE, errno.EACCES):
            raise UserError(f"--port={port} is in use or not allowed. Give another.") from error
        raise UserError(f"Cannot listen at {host}, which is not this machine's address.") from error
    # Connections inherit this. Without it, the end of an answer waits 40 ms for the client's ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def server_of(app: ASGIApp, grace_seconds: int = 5) -> uvicorn.Server:
    """A quiet server. Its `run([listener])` ends on Ctrl+C, after the requests in flight."""
    return uvicorn.Server(
        uvicorn.Config(
            app,
            log_level="warning",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            # Longer than a proxy's usual 60, so that it never reuses a connection as it closes.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=grace_seconds,
        )
    )
