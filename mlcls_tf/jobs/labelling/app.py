"""The page's routes. This is the only module that knows of HTTP, and it checks every request."""

import json
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from mlcls_tf.jobs.labelling.pictures import maps_of
from mlcls_tf.jobs.labelling.session import Session
from mlcls_tf.jobs.labelling.sheet import UNTAGGED
from mlcls_tf.jobs.labelling.store import Change
from mlcls_tf.jobs.local_server import OwnPagesOnly
from tfrecords_tools.base.errors import UserError

_STATIC = Path(__file__).with_name("static")
# Named here, because Windows may have other types registered for these suffixes.
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_SIDES = {"large": 1600, "small": 512}
_MOST_CARDS = 100


def app_of(session: Session) -> ASGIApp:
    """The page, its photos by their rows, and POST /api/ACTION with a JSON object each way."""
    static = {path.name: path for path in _STATIC.iterdir() if path.suffix in _TYPES}

    def file(request: Request) -> Response:
        path = static.get(request.path_params.get("name", "index.html"))
        return FileResponse(path, media_type=_TYPES[path.suffix]) if path else Response(None, 404)

    def photo(request: Request) -> Response:
        run, size, row = (request.path_params[name] for name in ("run", "size", "row"))
        if run != session.run or size not in _SIDES or row >= len(session.store.photos.paths):
            return Response(None, 404)
        try:
            data = session.pictures.jpeg(row, _SIDES[size])
        except UserError as error:
            return _json({"error": str(error)}, 422)
        return Response(data, 200, {"Cache-Control": "private, max-age=600"}, "image/jpeg")

    async def api(request: Request) -> Response:
        try:
            body = await request.json()
        except ValueError:
            return _json({"error": "The request is not JSON."}, 400)
        action = request.path_params["action"]
        try:
            return _json(await run_in_threadpool(_act, session, action, body))
        except _Malformed:
            return _json({"error": f"This is not a request for {action!r}."}, 400)
        except (UserError, OSError) as error:
            return _json({"error": str(error)}, 409)

    routes = [
        Route("/", file),
        Route("/static/{name}", file),
        Route("/photos/{run}/{size}/{row:int}", photo),
        Route("/api/{action}", api, methods=["POST"]),
    ]
    return OwnPagesOnly(Starlette(routes=routes))


class _Malformed(Exception):
    """A request that the page never sends."""


def _act(session: Session, action: str, body: object) -> dict[str, Any]:
    def rows(values: list[Any]) -> list[int]:
        return [_whole(value, len(session.store.photos.paths) - 1) for value in values]

    match action, body:
        case "status", {"tab": str(tab)}:
            return session.status(tab)
        case "release", {"tab": str(tab)}:
            session.release(tab)
            return {}
        # An answer names its photos by their keys, so it may be from before a restart.
        case "answer", {"project": session.project, "changes": list(changes), **rest}:
            reviewed = None if rest.get("reviewed") is None else bool(rest["reviewed"])
            refused = session.store.answer(list(map(_change, changes)), reviewed)
            session.coach.notify()
            return {"refused": refused}
        case _, {"run": str(run)} if run != session.run:
            raise UserError("The label command has been restarted. Reload the page.")
        case "photos", {"tab": str(tab), "keep": list(keep), "count": count}:
            return session.photos(tab, rows(keep), _whole(count, _MOST_CARDS))
        case "candidates", {"tab": str(tab), "tag": str(tag), "skip": list(skip), "count": count}:
            return session.candidates(tab, tag, rows(skip), _whole(count, _MOST_CARDS))
        case "doubts", {"skip": list(skip), "count": count}:
            return session.doubts(list(map(_cell, skip)), _whole(count, _MOST_CARDS))
        case "maps", {"row": row, "tags": list(tags)}:
            return {"maps": maps_of(session.coach.advice, rows([row])[0], list(map(str, tags)))}
        case "add", {"name": str(name), "description": str(description)}:
            name = session.store.add_tag(name, description)
        case "rename" | "merge", {"tag": str(tag), "name": str(name)}:
            name = session.store.rename_tag(tag, name, merge=action == "merge")
        case "finish", {}:
            session.finisher.start()
            return {}
        case "cancel", {}:
            session.finisher.cancel()
            return {}
        case _:
            raise _Malformed
    session.coach.notify()
    return {"name": name}


def _whole(value: object, most: int) -> int:
    if type(value) is not int or not 0 <= value <= most:
        raise _Malformed
    return value


def _change(value: object) -> Change:
    match value:
        case [str(key), str(tag), was, now]:
            return Change(key, tag, _whole(was, UNTAGGED), _whole(now, UNTAGGED))
    raise _Malformed


def _cell(value: object) -> tuple[int, str]:
    match value:
        case [int(row), str(tag)]:
            return row, tag
    raise _Malformed


def _json(content: dict[str, Any], status: int = 200) -> Response:
    """Escapes all but ASCII, since a path need not be valid Unicode."""
    return Response(json.dumps(content, allow_nan=False), status, media_type="application/json")
