"""Lets a client that is still uploading hear a refusal."""

import asyncio
import contextlib

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SECONDS = 10


class Lingering:
    """Middleware that sends an early answer at once, and then discards the rest of the upload.

    Many clients read nothing until they have sent everything. If the connection closed with the
    answer, they would see a broken pipe in place of the reason.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_uploading = True

        async def noting_receive() -> Message:
            nonlocal is_uploading
            message = await receive()
            is_uploading = message.get("more_body", False)
            return message

        async def lingering_send(message: Message) -> None:
            is_last = message["type"] == "http.response.body" and not message.get("more_body")
            if is_last and is_uploading:
                await send({**message, "more_body": True})
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_SECONDS):
                        while is_uploading:
                            await noting_receive()
                message = {"type": "http.response.body"}
            await send(message)

        await self._app(scope, noting_receive, lingering_send)
