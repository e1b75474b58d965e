"""Serves a session to one user, on this machine alone."""

import json
import re
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from importlib.resources import files
from typing import Annotated, Any, Literal

from fastapi import Body, FastAPI, Query, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse
from pydantic import BaseModel, Field

from guess_solo.classify.app.grids import Grid
from guess_solo.classify.app.labels_file import Entry
from guess_solo.classify.app.session import Session
from guess_solo.errors import InputError

HOSTS = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
"""The hosts that a request may name. Any port will do, since a tunnel may have another."""
SCRIPTS = ("server.js", "grid.js", "map.js", "panel.js", "app.js")
Size = Annotated[int, Query(ge=1, le=200)]
Text = Annotated[str, Body(embed=True)]


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()  # Escaped, since a file's name need not be UTF-8.


def create_app(session: Session, token: str) -> FastAPI:
    app = FastAPI(openapi_url=None, default_response_class=Json)
    nonce = secrets.token_urlsafe()
    _guard(app, token, nonce)
    _views(app, session)
    _changes(app, session)

    @app.get("/")
    def page() -> Response:
        def read(name: str) -> str:
            return (files(__package__) / "page" / name).read_text("utf-8")

        style, script = read("style.css"), "\n".join(map(read, SCRIPTS))
        parts = f'<style nonce="{nonce}">{style}</style><script nonce="{nonce}">{script}</script>'
        return HTMLResponse(read("index.html").replace("</body>", f"{parts}</body>"))

    @app.exception_handler(InputError)
    @app.exception_handler(OSError)
    def refuse(_: Request, error: Exception) -> Response:
        return Json({"error": str(error)}, 409)

    return app


def _guard(app: FastAPI, token: str, nonce: str) -> None:
    """Require the token in each address. A cookie would go to this machine's other ports too."""
    own = f"'nonce-{nonce}'"
    headers = {
        "Content-Security-Policy": f"default-src 'none'; img-src 'self' data:; connect-src 'self'; "
        f"script-src {own}; style-src {own}; frame-ancestors 'none'",
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
    }

    @app.middleware("http")
    async def guard(request: Request, go_on: Callable[[Request], Awaitable[Response]]) -> Response:
        host, given = request.headers.get("host", ""), request.query_params.get("token", "")
        if not (
            HOSTS.fullmatch(host)
            and request.headers.get("origin", f"http://{host}") == f"http://{host}"
            and secrets.compare_digest(given.encode(), token.encode())
        ):
            return Json({"error": "Open the address that guess-solo label has printed."}, 403)
        response = await go_on(request)
        response.headers.update(headers)
        response.headers.setdefault("Cache-Control", "no-store")
        return response


def _views(app: FastAPI, session: Session) -> None:
    def listed(image: int) -> int:
        if not 0 <= image < len(session.collection.images):
            raise InputError(f"There is no image {image}.")
        return image

    def shown(grid: Grid) -> Response:
        return Json(asdict(grid))

    @app.get("/state")
    def state(version: int | None = None) -> Response:
        return Json(session.state(version))

    @app.get("/next")
    def next_grid(turn: Annotated[int, Query(ge=0, le=10**6)], size: Size) -> Response:
        return shown(session.next(turn, size))

    @app.get("/groups")
    def groups(size: Size) -> Response:
        return shown(session.grids.groups(size))

    @app.get("/similar")
    def similar(image: int) -> Response:
        return shown(session.grids.similar(listed(image)))

    @app.get("/class")
    def of_class(name: str) -> Response:
        return shown(session.grids.of_class(name))

    @app.get("/list/{kind}")
    def a_list(kind: Literal["checks", "suspects", "copies", "outliers"]) -> Response:
        return shown(getattr(session.grids, kind)())

    @app.get("/region")
    def region(left: float, top: float, right: float, bottom: float) -> Response:
        return shown(session.region((left, top), (right, bottom)))

    app.get("/map", response_model=None)(session.map)
    app.get("/standing", response_model=None)(session.standing)

    @app.get("/details/{image}")
    def details(image: int) -> Response:
        return Json(session.details(listed(image)))

    @app.get("/picture/{image}")
    def picture(
        image: int, side: Annotated[int, Query(ge=8, le=2048)], heat: bool = False
    ) -> Response:
        kept = {} if heat else {"Cache-Control": "private, max-age=3600"}
        return Response(session.picture(listed(image), side, heat), 200, kept, "image/jpeg")

    @app.get("/result/{kind}")
    def result(kind: Literal["predictions", "onnx"]) -> Response:
        if not (path := session.result_path(kind)).is_file():
            raise InputError(f"{path} has not been written.")
        return FileResponse(path, filename=path.name)


class Answer(BaseModel):
    action: Literal["label", "toggle", "clear", "exclude"]
    seen: dict[Annotated[int, Field(ge=0)], Entry]
    name: str = ""
    checks: bool = False
    refused: list[Annotated[int, Field(ge=0)]] = []


def _changes(app: FastAPI, session: Session) -> None:
    """Add the routes that change labels. Each answers with the new state, once it is on disk."""

    @app.post("/answer")
    def answer(given: Answer) -> Response:
        if max([*given.seen, *given.refused], default=0) >= len(session.collection.images):
            raise InputError("There is no such image.")
        if given.seen:
            session.answer(given.action, given.seen, given.name, given.checks)
        session.refuse(given.refused, given.name)
        return Json(session.state())

    @app.post("/create")
    def create(name: Text) -> Response:
        with session.current() as labelling:
            created = labelling.create(name)
        return Json(session.state() | {"created": created})

    @app.post("/rename")
    def rename(old: Text, new: Text) -> Response:
        with session.current() as labelling:
            labelling.rename(old, new)
        return Json(session.state())

    @app.post("/undo")
    def undo() -> Response:
        with session.current() as labelling:
            labelling.undo()
        return Json(session.state())

    @app.post("/finish/{kind}")
    def finish(kind: Literal["predictions", "folders", "onnx"]) -> Response:
        return Json(session.finish(kind))
