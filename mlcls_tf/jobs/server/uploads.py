"""Reads a request's images into memory, within limits for the request and for the server."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncGenerator, AsyncIterator

from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

_FIELD = "images"
_HOW = f"Send each image as a file in the multipart field {_FIELD}: curl -F {_FIELD}=@photo.jpg"
_MAPS = {"false": "none", "0": "none", "true": "labels", "1": "labels", "all": "all"}


@dataclasses.dataclass(frozen=True)
class Limits:
    """What the server accepts.

    Attributes:
        images: In one request.
        request_bytes: The size of one request's body.
        held_bytes: The size of the bodies of all the requests in flight.
        requests: In flight at once.
        silent_seconds: How long a client may send nothing, or read nothing, in mid-request.
    """

    images: int = 1000
    request_bytes: int = 256 << 20
    held_bytes: int = 512 << 20
    requests: int = 512
    silent_seconds: float = 60


@dataclasses.dataclass(frozen=True)
class Upload:
    """The files' `names` and `photos`, and whose `maps` are wanted: `none`, `labels` or `all`."""

    names: list[str]
    photos: list[bytes]
    maps: str


class Intake:
    """Admits requests while there is room. A refusal is an `HTTPException`.

    Bytes are counted as they arrive, so a client that announces a large body and stalls keeps
    nobody out.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._held: dict[object, int] = {}  # For each request in flight, its bytes so far.

    @contextlib.asynccontextmanager
    async def admitted(self, request: Request) -> AsyncIterator[Upload]:
        """Yields the upload, which counts against the limits until the block ends."""
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise HTTPException(415, _HOW)
        ticket = object()
        self._held[ticket] = 0
        try:
            if len(self._held) > self._limits.requests:
                raise _busy()
            self._check_room(ticket, int(request.headers.get("content-length", 0)))
            if unknown := next((name for name in request.query_params if name != "maps"), None):
                raise HTTPException(
                    400, f"The parameter {unknown[:50]!r} is not known. The only one is maps."
                )
            parser = _Parser(request, self._chunks(request, ticket), self._limits)
            yield _upload_of(await parser.whole_form(), request.query_params.get("maps", "false"))
        finally:
            del self._held[ticket]

    async def _chunks(self, request: Request, ticket: object) -> AsyncGenerator[bytes, None]:
        stream, seconds = request.stream(), self._limits.silent_seconds
        while True:
            try:
                async with asyncio.timeout(seconds):
                    chunk = await anext(stream, None)
            except TimeoutError:
                raise HTTPException(408, f"The upload stalled for {seconds:g} seconds.") from None
            if chunk is None:
                return
            self._check_room(ticket, len(chunk))
            self._held[ticket] += len(chunk)
            yield chunk

    def _check_room(self, ticket: object, more: int) -> None:
        if self._held[ticket] + more > (most := self._limits.request_bytes):
            raise HTTPException(
                413, f"The request is past the limit of {most:,} bytes. Send fewer images at once."
            )
        if sum(self._held.values()) + more > self._limits.held_bytes:
            raise _busy()


class _Parser(MultiPartParser):
    """Keeps the files off the disk, and notices too many of them and a form that is cut short."""

    def __init__(self, request: Request, body: AsyncGenerator[bytes, None], limits: Limits) -> None:
        super().__init__(request.headers, body, max_files=float("inf"))
        self.spool_max_size = limits.request_bytes
        self._limits, self._parts, self._is_whole = limits, 0, False

    def on_part_begin(self) -> None:
        self._parts += 1
        if self._parts > self._limits.images + 1:  # One part may be the field maps.
            raise self._too_many()
        super().on_part_begin()

    def on_end(self) -> None:
        self._is_whole = True

    async def whole_form(self) -> FormData:
        try:
            form = await self.parse()
        except MultiPartException as error:
            raise HTTPException(400, f"{error.message} {_HOW}") from error
        if not self._is_whole:
            raise HTTPException(400, f"The form ends before its last boundary. {_HOW}")
        if len(form.getlist(_FIELD)) > self._limits.images:
            raise self._too_many()
        return form

    def _too_many(self) -> HTTPException:
        return HTTPException(
            413, f"The request is past the limit of {self._limits.images:,} images. Split it."
        )


def _upload_of(form: FormData, maps: str) -> Upload:
    """Takes the files out of `form`. Its field `maps` may stand in for the query's."""
    names, photos = [], []
    for field, value in form.multi_items():
        if field == _FIELD and isinstance(value, UploadFile):
            with value.file as file:
                names.append(value.filename or "")
                photos.append(file.read())
        elif field == "maps" and isinstance(value, str):
            maps = value
        else:
            fault = "is not a file" if field == _FIELD else "is not known"
            raise HTTPException(400, f"The field {field[:50]!r} {fault}. {_HOW}")
    if not photos:
        raise HTTPException(400, f"The request has no image. {_HOW}")
    if maps.lower() not in _MAPS:
        raise HTTPException(400, f"maps={maps[:50]} must be true, all or false.")
    return Upload(names, photos, _MAPS[maps.lower()])


def _busy() -> HTTPException:
    return HTTPException(503, "The server is busy. Try again shortly.", {"Retry-After": "1"})
