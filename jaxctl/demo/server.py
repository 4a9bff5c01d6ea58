"""Serve the page to this machine alone, under a path that nobody can guess."""

import secrets
import socket
import threading
import webbrowser

import uvicorn
from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse, RedirectResponse
from nicegui import ui
from starlette.middleware.trustedhost import TrustedHostMiddleware

from jaxctl.demo import page

HOST = "127.0.0.1"
_HEADERS = [
    ("Content-Security-Policy", "frame-ancestors 'none'"),
    ("X-Frame-Options", "DENY"),
    ("Referrer-Policy", "no-referrer"),
]


def serve(listener: socket.socket, browser: bool) -> None:
    origin = f"http://{HOST}:{listener.getsockname()[1]}"
    # A cookie would not do, since a browser sends it to every port of this host.
    secret, ticket = (f"/{secrets.token_hex(16)}" for _ in range(2))
    tickets = {ticket} if browser else set()
    app = FastAPI(openapi_url=None)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])
    page.add_routes()
    ui.run_with(
        app,
        mount_path=secret,
        title="jaxctl",
        language="en-US",
        reconnect_timeout=5,
        gzip_middleware_factory=None,
        tailwind=False,
        show_welcome_message=False,
    )

    @app.get("/{path:path}")
    async def elsewhere(path: str) -> Response:
        if f"/{path}" not in {secret, *tickets}:
            return PlainTextResponse("Use the whole address that `jaxctl demo` printed.", 403)
        tickets.discard(f"/{path}")
        return RedirectResponse(f"{secret}/")

    print(f"The demo is at {origin}{secret}/ and Ctrl-C stops it.", flush=True)
    if browser:
        # Other users can read a browser's command line, so it gets an address that works once.
        threading.Thread(target=webbrowser.open, args=[origin + ticket], daemon=True).start()
    config = uvicorn.Config(
        app, ws="wsproto", headers=_HEADERS, log_level="warning", timeout_graceful_shutdown=1
    )
    uvicorn.Server(config).run([listener])
