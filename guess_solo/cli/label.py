"""What `guess-solo label` calls and prints."""

import contextlib
import secrets
import socket
import threading
import webbrowser
from argparse import Namespace

import uvicorn

from guess_solo.classify.app.opening import open_session
from guess_solo.classify.app.server import create_app
from guess_solo.errors import InputError
from guess_solo.messages import log, suggest_command


def label(args: Namespace) -> None:
    try:
        listener = socket.create_server(("127.0.0.1", args.port))
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on port {args.port} ({error}). Name another --port."
        ) from None
    with listener:
        session = open_session(args.run, args.images, args.data, args.overrides)
        token = secrets.token_urlsafe()
        labels = session.labelling.file.path
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"
        log.info("Every answer is saved in %s. Press Ctrl-C to stop.", labels)
        print(address, flush=True)
        if not args.no_browser:  # A browser for the terminal would wait for the page.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        config = uvicorn.Config(
            create_app(session, token), log_level="warning", timeout_graceful_shutdown=2
        )
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
    if session.fit.head:
        session.store_classifier()
        table = "--out", args.run / "predictions.csv"
        suggest_command("Classify your images with", "predict", args.run, *args.images, *table)
