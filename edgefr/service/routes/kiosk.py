"""All that the traveller's credential can reach. Nothing here may hold a score, a reason or an outcome."""

from __future__ import annotations

from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response

from edgefr.media.images import encode_image, reduced
from edgefr.service.limits import Refusal
from edgefr.service.routes.common import FRAME_BODY, frame_of, gate_of

router = APIRouter(prefix="/kiosk", tags=["traveller's page"])
_PICTURE_SIDE = 960


@router.get("/state")
async def kiosk_state(request: Request) -> Any:
    """Whether the service has a camera, and the prompt of the transaction at the gate, if there is one."""
    gate = gate_of(request)
    held = gate.transactions.at_gate
    return {"camera": gate.camera is not None, "transaction": held and held.for_traveller()}


@router.post("/frames/{id}", openapi_extra=FRAME_BODY)
async def kiosk_frame(request: Request, id: str) -> Any:
    """One frame of the browser's webcam. It answers as /kiosk/state does."""
    gate = gate_of(request)
    held = gate.transactions.at_gate
    if held is not None and (held.id, held.source) == (id, "browser"):
        await gate.run("frames", gate.push, held, await frame_of(request))
    return await kiosk_state(request)


@router.get("/picture", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}})
def kiosk_picture(request: Request) -> Response:
    """The newest frame of the service's own camera."""
    camera = gate_of(request).camera
    if (frame := camera and camera.peek()) is None:
        raise Refusal(503 if camera else 404, "there is no picture from a camera")
    assert isinstance(frame, np.ndarray)
    return Response(encode_image(reduced(frame, _PICTURE_SIDE), "JPEG"), media_type="image/jpeg")
