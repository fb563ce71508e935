"""The playground's server. It listens on the loopback address only, and answers only its own page."""

import asyncio
import json
import os
import socket
from collections.abc import Awaitable, Callable
from functools import partial

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from glassfit.playground.answers import answer_for, panels_for
from glassfit.playground.knobs import Controls, State
from glassfit.playground.table import UserTable
from glassfit.report.templating import plotly_script, renderer, static_text
from glassfit.runtime.errors import InputError
from glassfit.runtime.keywords import keyword

HOST, USUAL_PORT = "127.0.0.1", 8765
LARGEST_REQUEST = 64 * 1024
_MOST_CONNECTIONS = 64
_PACKAGE = "glassfit.playground"
_SCRIPTS = ("state.js", "controls.js", "pointer.js", "play.js")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self' 'unsafe-eval' data: blob:; "
    "style-src 'self' 'unsafe-inline'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class SameOriginOnly:
    """Refuses what a page from anywhere else, another local port included, has the browser send."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        is_own = all(origin == f"http://{headers['host']}" for origin in headers.getlist("origin"))
        app = self._app if is_own else PlainTextResponse("Invalid origin header", 403)
        await app(scope, receive, send)


def _fixed(text: str, media_type: str) -> Callable[[Request], Awaitable[Response]]:
    content = text.encode(errors="replace")

    async def endpoint(_: Request) -> Response:
        return Response(content, headers=_HEADERS, media_type=media_type)

    return endpoint


async def _body(request: Request) -> bytes:
    """Starlette's own limit is newer than the releases that many environments hold."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > LARGEST_REQUEST:
            raise HTTPException(413, headers=_HEADERS)
    return body


def create_app(table: UserTable | None = None) -> Starlette:
    """Every file is read here, once; no request names one."""
    controls, turn = Controls(table), asyncio.Lock()

    async def respond(work: Callable[[State, UserTable | None], object], request: Request) -> Response:
        try:
            state = controls.read(json.loads(await _body(request)))
        except InputError as error:
            return PlainTextResponse(str(error), 400, _HEADERS)
        except (ValueError, RecursionError, ClientDisconnect):
            return PlainTextResponse("The request is not JSON.", 400, _HEADERS)
        async with turn:  # one fit at a time, however many pages are open
            return JSONResponse(await run_in_threadpool(work, state, table), headers=_HEADERS)

    script = "\n".join([static_text("draw.js"), *(static_text(name, _PACKAGE) for name in _SCRIPTS)])
    routes = [
        Route("/", _fixed(renderer("play.html", _PACKAGE)(controls=controls), "text/html")),
        Route("/play.css", _fixed(static_text("theme.css") + static_text("play.css", _PACKAGE), "text/css")),
        Route("/play.js", _fixed(script, "text/javascript")),
        Route("/plotly.js", _fixed(plotly_script(), "text/javascript")),
        Route("/draw", partial(respond, answer_for), methods=["POST"]),
        Route("/panels", partial(respond, panels_for), methods=["POST"]),
    ]
    guards = [
        Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"]),
        Middleware(SameOriginOnly),
    ]
    return Starlette(routes=routes, middleware=guards)


def listen(port: int | None) -> socket.socket:
    """Without a port, the usual one, or any free one if that is taken."""
    try:
        listener = socket.create_server((HOST, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return listen(0)
        cause, option = os.strerror(error.errno or 0).lower(), keyword("port")
        raise InputError(f"Cannot listen on port {port}: {cause}. Choose another {option}.") from error
    # Without this, a small answer waits 40 ms for the acknowledgement of its own headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    return f"http://{HOST}:{listener.getsockname()[1]}/"


def make_server(table: UserTable | None) -> uvicorn.Server:
    """Start it with `run([listener])`."""
    config = uvicorn.Config(
        create_app(table),
        log_level="error",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_graceful_shutdown=2,
    )
    return uvicorn.Server(config)
