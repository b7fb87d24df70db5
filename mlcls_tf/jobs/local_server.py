"""A web server that only this machine's own pages and programs can use."""

import re
import socket

from tfrecords_tools.base.errors import UserError

try:
    import uvicorn
    from starlette.datastructures import Headers, MutableHeaders
    from starlette.responses import PlainTextResponse
    from starlette.types import ASGIApp, Message, Receive, Scope, Send
except ModuleNotFoundError as error:
    raise UserError(
        f"This command needs {error.name}, which is not installed. In this project's folder, "
        'run: pip install ".[label]"'
    ) from error

_LOOPBACK = "127.0.0.1"
# Any port is allowed, because a tunnel such as ssh -L may give the page another.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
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

        refusal = PlainTextResponse("This server answers only its own page, on localhost.", 403)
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


def listen(port: int | None, usual: int) -> socket.socket:
    """A socket on loopback. Without a `port`, it is at the `usual` one or else at any free one."""
    try:
        return socket.create_server((_LOOPBACK, usual if port is None else port))
    except OSError as error:
        if port is None:
            return socket.create_server((_LOOPBACK, 0))
        raise UserError(f"--port={port} is in use or not allowed. Give another.") from error


def address_of(listener: socket.socket) -> str:
    return f"http://{_LOOPBACK}:{listener.getsockname()[1]}/"


def server_of(app: ASGIApp) -> uvicorn.Server:
    """A quiet server. Call its `run([listener])`, which ends on Ctrl+C."""
    return uvicorn.Server(
        uvicorn.Config(
            app,
            log_level="warning",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=5,
        )
    )
