"""All that a traveller's page's credential can reach. Nothing here may hold a score, a reason or an outcome."""

from __future__ import annotations

import time
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from edgefr.media.images import encode_image
from edgefr.ops.host import Host
from edgefr.ops.letterbox import Reducer
from edgefr.service.lanes import ServedLane
from edgefr.service.limits import Refusal
from edgefr.service.routes.common import FRAME_BODY, caller_of, frame_of, gate_of

router = APIRouter(prefix="/kiosk", tags=["traveller's page"])
_PICTURE_SIDE = 960
LaneName = Annotated[str | None, Query(description="with the full token; a page's credential names its own lane")]
Page = Annotated[str, Query(max_length=64, description="a random name, by which one page owns the lane's webcam")]


def _lane(request: Request, name: str | None) -> ServedLane:
    caller = caller_of(request)
    if caller.role == "kiosk" and name not in (None, caller.name):
        raise Refusal(401, "this credential is another lane's")
    return gate_of(request).lane(caller.name or name)


def _state(request: Request, lane: ServedLane, page: str, admitted: bool) -> dict[str, Any]:
    status = "elsewhere" if not admitted else "out_of_service" if gate_of(request).problems(lane) else "ready"
    return {
        "camera": lane.camera is not None,
        "status": status,
        "zone": {"box": lane.settings.zone.box, "min_face": lane.settings.zone.min_face},
        "transaction": lane.for_traveller(page or None) if admitted else None,
    }


@router.get("/state")
async def get_kiosk_state(
    request: Request, page: Page = "", webcam: Literal["ok", "down"] = "ok", lane: LaneName = None
) -> Any:
    """Whether the lane has a camera and is ready, its capture zone, and the prompt of the transaction at its gate.

    `status` is `ready`, `out_of_service`, or `elsewhere` while another page owns the lane's webcam.
    """
    own = _lane(request, lane)
    return _state(request, own, page, not page or own.claim(page, webcam == "ok"))


@router.delete("/state", status_code=204, response_model=None)
async def leave_kiosk(request: Request, page: Page = "", lane: LaneName = None) -> None:
    """Lets another page own the lane's webcam."""
    _lane(request, lane).release(page)


@router.post("/frames/{id}", openapi_extra=FRAME_BODY)
async def push_kiosk_frame(request: Request, id: str, page: Page = "", lane: LaneName = None) -> Any:
    """One frame of the browser's webcam. It answers as /kiosk/state does."""
    own = _lane(request, lane)
    admitted, served = own.claim(page), own.at_gate
    if admitted and served is not None and (served.id, served.source) == (id, "browser") and served.takes_from(page):
        await gate_of(request).run("frames", served.push_upload, await frame_of(request), time.monotonic())
    return _state(request, own, page, admitted)


@router.get("/picture", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}})
def get_kiosk_picture(request: Request, lane: LaneName = None) -> Response:
    """The newest frame of the lane's own camera."""
    camera = _lane(request, lane).camera
    if camera is None or (frame := camera.peek()) is None:
        raise Refusal(503 if camera else 404, "there is no picture from a camera")
    return Response(encode_image(Reducer(Host()).reduce(frame, _PICTURE_SIDE), "JPEG"), media_type="image/jpeg")


@router.get("/look")
async def get_kiosk_look(request: Request, lane: LaneName = None) -> Any:
    """The page's words and colour, whether there is a logo, and how to show a webcam."""
    own = _lane(request, lane)
    camera = own.settings.camera
    return {
        "words": own.words,
        "colour": own.settings.page.colour,
        "logo": own.logo is not None,
        "webcam": {"rotate": camera.rotate, "mirror": camera.mirror, "frozen": own.settings.decision.frozen_seconds},
    }


@router.get("/logo", response_class=Response, responses={200: {"content": {"image/*": {}}}})
async def get_kiosk_logo(request: Request, lane: LaneName = None) -> Response:
    """The site's logo."""
    if (logo := _lane(request, lane).logo) is None:
        raise Refusal(404, "the settings name no logo")
    return Response(logo[0], media_type=logo[1])
