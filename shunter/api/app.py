"""Put the routes together, with the limits, headers and error answers that all of them share."""

import logging
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shunter.api import execution
from shunter.api.context import Context, Server
from shunter.api.errors import status_of
from shunter.api.models import Problem
from shunter.api.plugin_routes import add_plugin_routes
from shunter.api.rest import people, vault, work
from shunter.api.ui import forms, pages, rendering
from shunter.scheduler.installation import Installation
from shunter.sdk.errors import ShunterError, quote

MAX_BODY_BYTES = 1 << 20
_FOR_PROGRAMS = ("/api/", "/execution/", "/plugins/", "/health", "/openapi.json")
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]
logger = logging.getLogger("shunter.api")


def create_app(installation: Installation) -> FastAPI:
    # FastAPI's own pages would load their scripts from the network.
    app = FastAPI(
        title="Shunter",
        version=version("shunter"),
        openapi_url=None,
        max_body_size=MAX_BODY_BYTES,
        redirect_slashes=False,
    )
    app.state.context = Context(installation)
    refusals: dict[int | str, dict[str, object]] = {"4XX": {"model": Problem}, 503: {"model": Problem}}
    for router in (people.router, work.router, vault.router):
        app.include_router(router, prefix="/api/v1", responses=refusals)
    app.include_router(execution.router, responses=refusals)
    for router in (pages.router, forms.router):
        app.include_router(router, include_in_schema=False)
    app.get("/health", tags=["health"])(check_health)
    app.mount("/static", StaticFiles(directory=Path(rendering.__file__).with_name("static")))
    add_plugin_routes(app, installation.settings)
    for kind in (ShunterError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(_with_headers)
    return app


def check_health(context: Server) -> dict[str, str]:
    """Whether the server reaches its database. It needs no sign-in, and so tells no more."""
    try:
        with context.database.read() as connection:
            connection.exec_driver_sql("SELECT 1")
    except ShunterError:
        raise HTTPException(503, "the metadata database cannot be reached.") from None
    return {"status": "ok"}


def _refuse(request: Request, error: Exception) -> Response:
    status, detail = _explain(error)
    if status == 503:
        logger.error("%s", detail)
        if isinstance(error, ShunterError):
            detail = "the metadata database or a broker cannot be reached just now. The server's log says more."
    # A name that was sent may hold half a character.
    detail = detail.encode(errors="backslashreplace").decode()
    if not request.url.path.startswith(_FOR_PROGRAMS):
        return rendering.refusal(request, status, detail)
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else getattr(error, "headers", None)
    return JSONResponse({"detail": detail}, status, headers)


def _explain(error: Exception) -> tuple[int, str]:
    if isinstance(error, ShunterError):
        return status_of(error), str(error)
    if isinstance(error, RequestValidationError):
        # Without the values, which may be secrets.
        faults = (f"{quote('.'.join(map(str, each['loc'])))}: {each['msg']}" for each in error.errors()[:5])
        return 422, f"{'; '.join(faults)}."
    if not isinstance(error, HTTPException):
        return 500, "the server failed. Its log says why."
    if error.status_code == 413:
        return 413, f"a request may take {MAX_BODY_BYTES >> 20} MiB, found more."
    return error.status_code, str(error.detail)


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_HEADERS]
            await send(message)

        await app(scope, receive, send_with_headers)

    return serve
