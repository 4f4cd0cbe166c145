"""What every request passes first: its credential, then the bounds on its size, its time and their number."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable

from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from edgefr.service import limits
from edgefr.service.access import Caller
from edgefr.service.limits import Refusal
from edgefr.service.routes.pages import ASSETS, page

_OPEN = {"/", "/healthz", "/openapi.json", "/kiosk", *(f"/assets/{name}" for name in ASSETS)}
_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (
        b"content-security-policy",
        b"default-src 'self'; img-src 'self' blob:; form-action 'none'; frame-ancestors 'none'",
    ),
]


class Guard:
    def __init__(
        self, app: ASGIApp, identify: Callable[[bytes], Caller | None], on_refusal: Callable[[int], None]
    ) -> None:
        """`identify` takes the header `Authorization`."""
        self._app, self._identify, self._on_refusal = app, identify, on_refusal
        self._busy: Counter[tuple[Caller, bool]] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
                if message["status"] >= 400:
                    self._on_refusal(message["status"])
            await send(message)

        if scope["path"] in _OPEN:
            return await self._app(scope, receive, send_guarded)
        try:
            await self._admit(Request(scope, receive), send_guarded)
        except Refusal as refusal:
            await _answer(refusal, scope["path"])(scope, receive, send_guarded)
        except ClientDisconnect:
            pass

    async def _admit(self, request: Request, send: Send) -> None:
        path = request.scope["path"]
        request.scope["caller"] = caller = self._identify(request.headers.get("authorization", "").encode("latin-1"))
        if caller is None or not caller.may(request.method, path):
            raise Refusal(401, "expected the header `Authorization: Bearer TOKEN`, with a token for this address")
        # Counted apart, so that neither a traveller's page nor idle streams can crowd out the gate's controller.
        kind = (caller, path.endswith("/events"))
        if self._busy[kind] >= limits.REQUESTS:
            raise Refusal(503, f"the service is busy with its limit of {limits.REQUESTS} requests")
        self._busy[kind] += 1
        try:
            limit = limits.KIOSK_UPLOAD_BYTES if caller.role != "full" else limits.UPLOAD_BYTES
            messages = [{"type": "http.request", "body": await _body(request, limit)}]

            async def replay() -> Message:
                return messages.pop() if messages else await request.receive()

            await self._app(request.scope, replay, send)
        finally:
            self._busy[kind] -= 1


async def _body(request: Request, limit: int) -> bytes:
    too_large = Refusal(413, f"the request is larger than the limit of {limit // 2**20} MiB")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large

    async def read() -> bytes:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_large
        return bytes(body)

    try:
        return await asyncio.wait_for(read(), limits.UPLOAD_SECONDS)
    except asyncio.TimeoutError:
        raise Refusal(408, f"the request took longer than {limits.UPLOAD_SECONDS} seconds to arrive") from None


def _answer(refusal: Refusal, path: str) -> Response:
    if (refusal.status_code, path) == (401, "/console"):
        return HTMLResponse(page("sign-in.html"), 401, refusal.headers)
    return JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
