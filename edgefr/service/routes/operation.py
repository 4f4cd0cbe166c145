"""`/healthz`, `/metrics`, `/v1/credentials` and `/v1/session`."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from edgefr.service.routes.common import caller_of, gate_of

router = APIRouter(tags=["operation"])


@router.get("/healthz", openapi_extra={"security": [{}]})
async def get_health(request: Request, lane: str | None = None) -> Response:
    """200, or 503 with the parts that have a fault: camera, log or device. It is about one `lane`, or all."""
    gate = gate_of(request)
    lanes = gate.lane_problems() if lane is None else {lane: gate.problems(gate.lane(lane))}
    problems = list(dict.fromkeys(part for parts in lanes.values() for part in parts))
    answer = {"status": "failing" if problems else "ok", "problems": problems, "lanes": lanes}
    return JSONResponse(answer, 503 if problems else 200)


@router.get("/metrics", response_class=Response)
async def get_metrics(request: Request) -> Response:
    """For Prometheus. It needs a token, because its counters would tell a traveller the last PAD result."""
    return Response(generate_latest(gate_of(request).metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/v1/credentials")
async def get_credentials(request: Request) -> Any:
    """The tokens that reach only one lane's traveller's page, and only /metrics. `kiosk` is the first lane's."""
    credentials = request.app.state.credentials
    lanes = {name: credentials.kiosk(name) for name in gate_of(request).lanes}
    return {"kiosk": next(iter(lanes.values())), "metrics": credentials.metrics, "lanes": lanes}


@router.get("/v1/session")
async def get_session(request: Request) -> Any:
    """The name of the officer whose credential this is, or null for the full token, and the lanes."""
    return {"officer": caller_of(request).name or None, "lanes": list(gate_of(request).lanes)}
