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

from guess_solo.classify.app import finishing
from guess_solo.classify.app.background import Background
from guess_solo.classify.app.grids import STATES, Filters, Grid
from guess_solo.classify.app.labels_file import Entry
from guess_solo.classify.app.session import Action, Click, Session
from guess_solo.errors import InputError

HOSTS = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
"""The hosts that a request may name. Any port will do, since a tunnel may have another."""
SCRIPTS = (
    "server.js",
    "grid.js",
    "map.js",
    "panel.js",
    "views.js",
    "answers.js",
    "dialogs.js",
    "keys.js",
    "app.js",
)
Size = Annotated[int, Query(ge=1, le=200)]
Text = Annotated[str, Body(embed=True)]


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()  # Escaped, since a file's name need not be UTF-8.


def create_app(source: Session | Background, token: str) -> FastAPI:
    app = FastAPI(openapi_url=None, default_response_class=Json)
    nonce = secrets.token_urlsafe()

    def session() -> Session:
        if ready := source if isinstance(source, Session) else source.session:
            return ready
        raise InputError("The first images are still being read.")

    _guard(app, token, nonce)
    _views(app, session)
    _changes(app, session)

    @app.get("/ping")
    async def ping() -> Response:
        """It answers at once, whatever else the server is doing."""
        if isinstance(source, Session):
            return Json({"isReady": True, "progress": "", "failure": ""})
        failure = str(source.failure or "")
        return Json(
            {"isReady": bool(source.session), "progress": source.progress, "failure": failure}
        )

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


def _views(app: FastAPI, session: Callable[[], Session]) -> None:
    def listed(image: int) -> int:
        if not 0 <= image < len(session().collection.images):
            raise InputError(f"There is no image {image}.")
        return image

    def shown(grid: Grid) -> Response:
        return Json(asdict(grid))

    def entries() -> dict[int, Entry]:
        with session().current() as labelling:
            return labelling.entries()

    @app.get("/state")
    def state(version: int | None = None) -> Response:
        return Json(session().state(version))

    @app.get("/step")
    def step() -> Response:
        kind, sentence, _ = session().step()
        return Json({"kind": kind, "sentence": sentence})

    @app.get("/next")
    def next_grid(turn: Annotated[int, Query(ge=0, le=10**6)], size: Size) -> Response:
        kind, sentence, _ = step = session().step()
        grid = session().grids.next(step, turn, size)
        return Json(asdict(grid) | {"step": {"kind": kind, "sentence": sentence}})

    @app.get("/groups")
    def groups(size: Size) -> Response:
        return shown(session().grids.groups(size))

    @app.get("/similar")
    def similar(image: int) -> Response:
        return shown(session().grids.similar(listed(image)))

    @app.get("/class")
    def of_class(name: str) -> Response:
        return shown(session().grids.of_class(name))

    @app.get("/browse")
    def browse(name: str = "", state: str = "", group: str = "", text: str = "") -> Response:
        if state not in STATES:
            raise InputError(f"There is no state {state}.")
        grid = session().grids.browse(
            entries(), session().groups, Filters(name, state, group, text)
        )
        return Json(asdict(grid) | {"groups": session().group_names()})

    @app.get("/list/{kind}")
    def a_list(kind: Literal["checks", "suspects", "copies", "outliers"]) -> Response:
        make = getattr(session().grids, kind)
        return shown(make(entries()) if kind in ("suspects", "outliers") else make())

    @app.get("/region")
    def region(left: float, top: float, right: float, bottom: float) -> Response:
        return shown(session().region((left, top), (right, bottom)))

    app.get("/map")(lambda: Json(session().map()))
    app.get("/standing")(lambda: Json(session().standing()))
    app.get("/results")(lambda: Json(finishing.written(session())))

    @app.get("/details/{image}")
    def details(image: int) -> Response:
        return Json(session().details(listed(image)))

    @app.get("/picture/{image}")
    def picture(
        image: int,
        side: Annotated[int, Query(ge=8, le=2048)],
        heat: bool = False,
        points: bool = False,
    ) -> Response:
        kept = {} if heat or points else {"Cache-Control": "private, max-age=3600"}
        jpeg = session().picture(listed(image), side, heat, points)
        return Response(jpeg, 200, kept, "image/jpeg")

    @app.get("/result/{kind}")
    def result(kind: Literal["predictions", "onnx"]) -> Response:
        if not (path := finishing.result_path(session(), kind)).is_file():
            raise InputError(f"{path} has not been written.")
        return FileResponse(path, filename=path.name)


Image = Annotated[int, Field(ge=0)]


class Answer(BaseModel):
    action: Action = "label"
    seen: dict[Image, Entry] = {}
    name: str = ""
    click: Click | None = None
    refused: list[Image] = []
    skipped: list[Image] = []
    epoch: int = 0


def _changes(app: FastAPI, session: Callable[[], Session]) -> None:
    """Add the routes that change labels. Each answers with the new state, once it is on disk."""

    @app.post("/answer")
    def answer(given: Answer) -> Response:
        with (own := session()).current():
            if given.epoch != own.epoch:
                raise InputError("Some images have gone meanwhile. Look at these again.")
            if max([*given.seen, *given.refused, *given.skipped], default=0) >= len(
                own.collection.images
            ):
                raise InputError("There is no such image.")
            if given.seen:
                own.answer(given.action, given.seen, given.name, given.click)
            own.refuse(given.refused, given.name)
            own.skip(given.skipped)
        return Json(own.state())

    @app.post("/create")
    def create(name: Text) -> Response:
        with session().current() as labelling:
            created = labelling.create(name)
        return Json(session().state() | {"created": created})

    @app.post("/rename")
    def rename(old: Text, new: Text) -> Response:
        with session().current() as labelling:
            labelling.rename(old, new)
        return Json(session().state())

    @app.post("/remove")
    def remove(name: Text) -> Response:
        with session().current() as labelling:
            labelling.rename(name, None)
        return Json(session().state())

    @app.post("/undo")
    def undo() -> Response:
        with session().current() as labelling:
            stayed = labelling.undo()
        return Json(session().state() | {"stayed": stayed})

    @app.post("/mend/{how}")
    def mend(how: Literal["restore", "leave", "clear-gone"]) -> Response:
        with session().current() as labelling:
            if how == "clear-gone":
                labelling.clear_gone()
            else:
                labelling.settle_lost(is_restored=how == "restore")
        return Json(session().state())

    @app.post("/goal")
    def goal(share: Annotated[float, Body(embed=True, ge=0.001, le=0.5)]) -> Response:
        session().max_error = share
        return Json(session().state())

    @app.post("/finish/{kind}")
    def finish(kind: Literal["predictions", "folders", "onnx"]) -> Response:
        return Json(finishing.finish(session(), kind))
