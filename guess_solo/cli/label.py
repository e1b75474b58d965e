"""What `guess-solo label` calls and prints."""

import contextlib
import secrets
import signal
import socket
import threading
import webbrowser
from argparse import Namespace
from functools import partial

import uvicorn

from guess_solo.classify.app.background import Background
from guess_solo.classify.app.opening import open_run
from guess_solo.classify.app.server import create_app
from guess_solo.errors import InputError
from guess_solo.messages import log, suggest_command

PATIENCE_SECONDS = 2


def label(args: Namespace) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", args.port))
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on port {args.port} ({error}). Name another --port."
        ) from None
    opening = partial(open_run, args.run, args.images, args.data, args.overrides, args.tile)
    background, token = Background(opening, args.images, args.tile), secrets.token_urlsafe()
    config = uvicorn.Config(
        create_app(background, token), log_level="warning", timeout_graceful_shutdown=2
    )
    server = uvicorn.Server(config)
    with listener, contextlib.suppress(KeyboardInterrupt):
        background.start()
        background.is_settled.wait(PATIENCE_SECONDS)  # Most faults show before there is a page.
        if background.session or not background.failure:
            address = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"
            print(address, flush=True)
            if not args.no_browser:  # A browser for the terminal would wait for the page.
                threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
            threading.Thread(target=_watch, args=[background, server], daemon=True).start()
            if hasattr(signal, "SIGHUP"):  # The terminal is closed.
                signal.signal(signal.SIGHUP, lambda *_: setattr(server, "should_exit", True))
            server.run([listener])

    background.stop()
    if not (session := background.session):
        raise background.failure or KeyboardInterrupt
    if session.fit.head:
        session.store_classifier()
        table = ["--out", args.run / "predictions.csv"]
        table += ["--tile", args.tile] if args.tile else []
        suggest_command("Classify your images with", "predict", args.run, *args.images, *table)


def _watch(background: Background, server: uvicorn.Server) -> None:
    """Say where the answers go, or stop the server if there will be no session."""
    background.is_settled.wait()
    if background.session:
        labels = background.session.labelling.file.path
        log.info("Every answer is saved in %s. Press Ctrl-C to stop.", labels)
    else:
        server.should_exit = True
