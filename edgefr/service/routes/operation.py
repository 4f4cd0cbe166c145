"""`/healthz`, `/metrics` and `/v1/credentials`."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from edgefr.service.routes.common import gate_of

router = APIRouter(tags=["operation"])


@router.get("/healthz", openapi_extra={"security": [{}]})
async def health(request: Request) -> Response:
    """200, or 503 with the parts that have a fault: camera, log or device."""
    problems = gate_of(request).problems()
    return JSONResponse({"status": "failing" if problems else "ok", "problems": problems}, 503 if problems else 200)


@router.get("/metrics", response_class=Response)
async def metrics(request: Request) -> Response:
    """For Prometheus. It needs a token, because its counters would tell a traveller the last PAD result."""
    return Response(generate_latest(gate_of(request).metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/v1/credentials")
async def credentials(request: Request) -> Any:
    """The tokens that reach only the traveller's page, and only /metrics."""
    return {role: request.app.state.credentials.tokens[role] for role in ("kiosk", "metrics")}
