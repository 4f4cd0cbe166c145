"""All that the traveller's credential can reach. Nothing here may hold a score, a reason or an outcome."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Request, Response

from edgefr.media.images import encode_image
from edgefr.ops.device import Host
from edgefr.ops.letterbox import Reducer
from edgefr.service.limits import Refusal
from edgefr.service.routes.common import FRAME_BODY, frame_of, gate_of

router = APIRouter(prefix="/kiosk", tags=["traveller's page"])
_PICTURE_SIDE = 960


@router.get("/state")
async def kiosk_state(request: Request) -> Any:
    """Whether the service has a camera, the capture zone, and the prompt of the transaction at the gate, if any."""
    gate = gate_of(request)
    served = gate.transactions.at_gate
    zone = gate.verifier.settings.zone
    return {
        "camera": gate.camera is not None,
        "zone": {"box": zone.box, "min_face": zone.min_face},
        "transaction": served and served.for_traveller(),
    }


@router.post("/frames/{id}", openapi_extra=FRAME_BODY)
async def kiosk_frame(request: Request, id: str) -> Any:
    """One frame of the browser's webcam. It answers as /kiosk/state does."""
    gate = gate_of(request)
    served = gate.transactions.at_gate
    if served is not None and (served.id, served.source) == (id, "browser"):
        await gate.run("frames", gate.push, served, await frame_of(request))
    return await kiosk_state(request)


@router.get("/picture", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}})
def kiosk_picture(request: Request) -> Response:
    """The newest frame of the service's own camera."""
    camera = gate_of(request).camera
    if camera is None or (frame := camera.peek()) is None:
        raise Refusal(503 if camera else 404, "there is no picture from a camera")
    return Response(encode_image(Reducer(Host()).reduce(frame, _PICTURE_SIDE), "JPEG"), media_type="image/jpeg")
