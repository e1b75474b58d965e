"""Serves a sitting to one user, on this machine alone."""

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

from guess_solo.app.grids import Grid
from guess_solo.app.sheet import Entry
from guess_solo.app.sitting import Sitting
from guess_solo.errors import InputError

HOSTS = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
"""The hosts that a request may name. Any port will do, since a tunnel may have another."""
SCRIPTS = ("server.js", "grid.js", "map.js", "panel.js", "app.js")
Size = Annotated[int, Query(ge=1, le=200)]
Text = Annotated[str, Body(embed=True)]


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()  # Escaped, since a file's name need not be UTF-8.


def create_app(sitting: Sitting, token: str) -> FastAPI:
    app = FastAPI(openapi_url=None, default_response_class=Json)
    nonce = secrets.token_urlsafe()
    _guard(app, token, nonce)
    _views(app, sitting)
    _changes(app, sitting)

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


def _views(app: FastAPI, sitting: Sitting) -> None:
    def listed(image: int) -> int:
        if not 0 <= image < len(sitting.collection.images):
            raise InputError(f"There is no image {image}.")
        return image

    def shown(grid: Grid) -> Response:
        return Json(asdict(grid))

    @app.get("/state")
    def state(version: int | None = None) -> Response:
        return Json(sitting.state(version))

    @app.get("/next")
    def next_grid(turn: Annotated[int, Query(ge=0, le=10**6)], size: Size) -> Response:
        return shown(sitting.next(turn, size))

    @app.get("/groups")
    def groups(size: Size) -> Response:
        return shown(sitting.grids.groups(size))

    @app.get("/similar")
    def similar(image: int) -> Response:
        return shown(sitting.grids.similar(listed(image)))

    @app.get("/class")
    def of_class(name: str) -> Response:
        return shown(sitting.grids.of_class(name))

    @app.get("/list/{kind}")
    def a_list(kind: Literal["checks", "suspects", "copies", "outliers"]) -> Response:
        return shown(getattr(sitting.grids, kind)())

    @app.get("/region")
    def region(left: float, top: float, right: float, bottom: float) -> Response:
        return shown(sitting.region((left, top), (right, bottom)))

    app.get("/map", response_model=None)(sitting.map)
    app.get("/standing", response_model=None)(sitting.standing)

    @app.get("/details/{image}")
    def details(image: int) -> Response:
        return Json(sitting.details(listed(image)))

    @app.get("/picture/{image}")
    def picture(
        image: int, side: Annotated[int, Query(ge=8, le=2048)], heat: bool = False
    ) -> Response:
        kept = {} if heat else {"Cache-Control": "private, max-age=3600"}
        return Response(sitting.picture(listed(image), side, heat), 200, kept, "image/jpeg")

    @app.get("/result/{kind}")
    def result(kind: Literal["predictions", "onnx"]) -> Response:
        if not (path := sitting.result_path(kind)).is_file():
            raise InputError(f"{path} has not been written.")
        return FileResponse(path, filename=path.name)


class Answer(BaseModel):
    action: Literal["label", "toggle", "clear", "exclude"]
    seen: dict[Annotated[int, Field(ge=0)], Entry]
    name: str = ""
    checks: bool = False
    refused: list[Annotated[int, Field(ge=0)]] = []


def _changes(app: FastAPI, sitting: Sitting) -> None:
    """Add the routes that change labels. Each answers with the new state, once it is on disk."""

    @app.post("/answer")
    def answer(given: Answer) -> Response:
        if max([*given.seen, *given.refused], default=0) >= len(sitting.collection.images):
            raise InputError("There is no such image.")
        if given.seen:
            sitting.answer(given.action, given.seen, given.name, given.checks)
        sitting.refuse(given.refused, given.name)
        return Json(sitting.state())

    @app.post("/create")
    def create(name: Text) -> Response:
        with sitting.current() as labelling:
            created = labelling.create(name)
        return Json(sitting.state() | {"created": created})

    @app.post("/rename")
    def rename(old: Text, new: Text) -> Response:
        with sitting.current() as labelling:
            labelling.rename(old, new)
        return Json(sitting.state())

    @app.post("/undo")
    def undo() -> Response:
        with sitting.current() as labelling:
            labelling.undo()
        return Json(sitting.state())

    @app.post("/finish/{kind}")
    def finish(kind: Literal["predictions", "folders", "onnx"]) -> Response:
        return Json(sitting.finish(kind))
