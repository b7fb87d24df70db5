"""The server's routes, and the answer to a request for tags."""

import asyncio
import contextlib
import json
import logging
from collections.abc import Sequence
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mlcls_tf.jobs.local_server import OwnPagesOnly
from mlcls_tf.jobs.server.lingering import Lingering
from mlcls_tf.jobs.server.uploads import Intake, Limits, Upload
from mlcls_tf.serving import outputs
from mlcls_tf.serving.batching import Batcher
from mlcls_tf.serving.tagger import Prediction
from tfrecords_tools.base.errors import UserError

_ROUTES = "The routes are POST /predict, GET /classes and GET /health."
_JSON = [(b"content-type", b"application/json")]
_MAP_DIGITS = 4


def app_of(
    batcher: Batcher, classes: Sequence[str], *, is_local: bool, limits: Limits | None = None
) -> ASGIApp:
    """The server. If it `is_local`, it refuses what another site's page makes a browser send."""

    async def health(_: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def names(_: Request) -> Response:
        return JSONResponse(list(classes))

    async def refusal(_: Request, error: Any) -> Response:
        message = _ROUTES if error.status_code in (404, 405) else error.detail
        return JSONResponse({"error": message}, error.status_code, error.headers)

    routes = [
        Route("/predict", _Predict(batcher, limits or Limits()), methods=["POST"]),
        Route("/classes", names),
        Route("/health", health),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: refusal})
    return Lingering(OwnPagesOnly(app) if is_local else app)


class _Predict:
    """POST /predict. The work on a request ends as soon as its client has gone."""

    def __init__(self, batcher: Batcher, limits: Limits) -> None:
        self._batcher, self._limits, self._intake = batcher, limits, Intake(limits)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_in_time(message: Message) -> None:
            async with asyncio.timeout(self._limits.silent_seconds):
                await send(message)

        async def cancel_if_gone(answering: asyncio.Task) -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            answering.cancel()

        try:
            async with (
                self._intake.admitted(Request(scope, receive)) as upload,
                asyncio.TaskGroup() as group,
            ):
                answering = group.create_task(self._answer(upload, send_in_time))
                watching = group.create_task(cancel_if_gone(answering))
                answering.add_done_callback(lambda _: watching.cancel())
        except ClientDisconnect:
            pass

    async def _answer(self, upload: Upload, send: Send) -> None:
        """Sends the rows as they come, so that a long answer never stands in memory whole.

        The first image that is tagged makes the status 200. Rows of errors wait until then.
        """
        names, unsent, status, has_begun = iter(upload.names), "[", 422, False

        async def flush(is_last: bool) -> None:
            nonlocal unsent, has_begun
            if not has_begun:
                await send({"type": "http.response.start", "status": status, "headers": _JSON[:]})
            body, unsent, has_begun = unsent.encode(), "", True
            await send({"type": "http.response.body", "body": body, "more_body": not is_last})

        with contextlib.suppress(TimeoutError):  # The client has stopped reading.
            async with contextlib.aclosing(self._batcher.tag(upload.photos)) as results:
                separator = ""
                async for found in results:
                    unsent += separator + json.dumps(_row(next(names), found, upload.maps))
                    separator = ",\n"
                    if not isinstance(found, Exception):
                        status = 200
                        await flush(is_last=False)
                    elif not isinstance(found, UserError):
                        status = 500
            unsent += "]\n"
            await flush(is_last=True)


def _row(name: str, found: Prediction | Exception, maps: str) -> dict[str, Any]:
    """The JSONL row of `predict`, with any maps that are wanted, or else the image's error."""
    if isinstance(found, UserError):
        return {"image": name, "error": str(found)}
    if isinstance(found, Exception):
        logging.getLogger(__name__).error("Could not tag %r.", name[:200], exc_info=found)
        return {"image": name, "error": "the server failed on this image; its log says why"}
    row = outputs.json_row(name, found)
    if maps != "none":
        row["maps"] = {
            label: found.maps[label].astype(float).round(_MAP_DIGITS).tolist()
            for label in (found.maps if maps == "all" else found.labels)
        }
    return row
