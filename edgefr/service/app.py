"""The application, and the server that runs it."""

from __future__ import annotations

import asyncio
import socket
from functools import partial
from typing import Any, cast

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.formparsers import MultiPartParser

from edgefr.audit.reviews import ReviewConflictError
from edgefr.core.errors import EdgefrError, InputError, ModelError
from edgefr.core.version import __version__
from edgefr.service import limits
from edgefr.service.access import Credentials
from edgefr.service.connections import Connection, accept_forever, drop_overdue
from edgefr.service.gate import Gate
from edgefr.service.guard import Guard
from edgefr.service.routes import decisions, events, galleries, kiosk, officers, operation, pages, photos, transactions
from edgefr.service.routes.common import refuse_unknown_fields
from edgefr.service.schemas import Problem

# Starlette writes a larger upload to a temporary file, and no face may reach the disk unasked.
MultiPartParser.spool_max_size = limits.UPLOAD_BYTES + 1


async def _own_error(request: Request, error: Exception) -> Response:
    status = 422 if isinstance(error, InputError) else 409 if isinstance(error, ModelError) else 503
    return JSONResponse({"detail": str(error)}, status)


async def _conflict(request: Request, error: Exception) -> Response:
    assert isinstance(error, ReviewConflictError)
    return JSONResponse({"detail": str(error), "review": error.review}, 409)


async def _system_error(request: Request, error: Exception) -> Response:
    """Answers when the machine runs short of something, such as file descriptors. It names no path."""
    return JSONResponse({"detail": f"the service has a fault: {getattr(error, 'strerror', None) or error}"}, 503)


async def _invalid(request: Request, error: Exception) -> Response:
    """One line, which does not repeat what was sent."""
    assert isinstance(error, RequestValidationError)
    first = error.errors()[0]
    cause = "expected an uploaded file, not text" if "UploadFile" in first["msg"] else first["msg"]
    return JSONResponse({"detail": f"{first['loc'][-1]}: {cause}"}, 422)


def create_app(gate: Gate, credentials: Credentials) -> FastAPI:
    # FastAPI's own pages for the description load their scripts from the internet.
    app = FastAPI(
        title="edgefr",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.gate, app.state.credentials = gate, credentials
    problems: dict[int | str, dict[str, Any]] = {status: {"model": Problem} for status in ("4XX", "5XX")}
    checked: dict[str, Any] = {"responses": problems, "dependencies": [Depends(refuse_unknown_fields)]}
    for module in (transactions, photos, galleries, decisions, events, officers):
        app.include_router(module.router, prefix="/v1", **checked)
    for module in (kiosk, operation):
        app.include_router(module.router, **checked)
    app.include_router(pages.router)
    app.add_exception_handler(ReviewConflictError, _conflict)
    app.add_exception_handler(EdgefrError, _own_error)
    app.add_exception_handler(OSError, _system_error)
    app.add_exception_handler(RequestValidationError, _invalid)
    identify = partial(credentials.caller, lanes=gate.lanes, officers=gate.officers)
    app.add_middleware(Guard, identify, gate.metrics.refusal)
    describe = app.openapi

    def with_token() -> dict[str, Any]:
        description = describe()
        description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return description | {"security": [{"token": []}]}

    app.openapi = with_token  # type: ignore[method-assign]
    return app


def listen(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        bound = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
        # asyncio turns Nagle's delay off only on a socket that names its protocol.
        return socket.socket(family, kind, protocol, bound.detach())
    except (OSError, OverflowError, UnicodeError) as error:
        raise InputError(f"cannot listen on {host} port {port}: {getattr(error, 'strerror', None) or error}") from error


class Server(uvicorn.Server):
    """`run` serves until a signal comes, or `should_exit` is set."""

    def __init__(self, gate: Gate, credentials: Credentials) -> None:
        options: dict[str, Any] = {"log_level": "warning", "access_log": False, "server_header": False}
        app = create_app(gate, credentials)
        super().__init__(uvicorn.Config(app, ws="none", lifespan="off", timeout_graceful_shutdown=5, **options))
        self._gate = gate
        self._connections = cast("set[Connection]", self.server_state.connections)
        self._accepting: list[asyncio.Task[None]] = []

    def _new_connection(self) -> Connection:
        return Connection(self.config, self.server_state, {})

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])  # with no socket of its own to accept on
        self._accepting = [
            asyncio.create_task(accept_forever(listener, self._connections, self._new_connection))
            for listener in sockets or ()
        ]

    async def on_tick(self, counter: int) -> bool:
        drop_overdue(self._connections)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await asyncio.to_thread(self._gate.interrupt)  # first, so that streams end with their decision
        for task in self._accepting:
            task.cancel()
        await asyncio.gather(*self._accepting, return_exceptions=True)
        await super().shutdown(sockets)
        await asyncio.to_thread(self._gate.close)
