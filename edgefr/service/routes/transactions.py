"""`/v1/transactions`."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Query, Request
from fastapi.responses import JSONResponse, StreamingResponse

from edgefr.core.errors import InputError
from edgefr.core.settings import PixelFormat
from edgefr.decide.transaction import Transaction
from edgefr.service.limits import Refusal
from edgefr.service.routes.common import (
    EVENT_STREAM,
    FRAME_BODY,
    Band,
    Norm,
    ReferenceFile,
    ReferenceId,
    Where,
    frame_of,
    gate_of,
    reference_of,
)
from edgefr.service.schemas import TransactionState, answers
from edgefr.service.transactions import ServedTransaction, Source, State
from edgefr.service.uploads import RawLayout

router = APIRouter(prefix="/transactions", tags=["transactions"])
_SOURCES = "upload: you post the frames. camera: the lane's own. browser: the traveller's page's webcam"
Side = Annotated[int | None, Query(ge=1, le=2**15, description="of a raw frame, before it is turned")]


@router.post("/{id}/frames", openapi_extra=FRAME_BODY, **answers(TransactionState))
async def push_frame(
    request: Request,
    id: str,
    timestamp: Annotated[float | None, Query(description="a recording's own seconds; default: now")] = None,
    format: Annotated[PixelFormat | None, Query(description="of a raw frame, whose rows have no padding")] = None,
    width: Side = None,
    height: Side = None,
) -> Any:
    """One frame: an encoded image, or raw pixels. Once there is a decision, further frames are ignored."""
    raw = RawLayout(format, width, height) if format and width and height else None
    if raw is None and (format or width or height):
        raise InputError("expected a raw frame's format, width and height, all three")
    gate = gate_of(request)
    served = gate.transactions.get(id)
    if served.source != "upload":
        raise Refusal(409, f"this transaction takes its frames from the {served.source}")
    data = await frame_of(request)
    return JSONResponse(await gate.run("frames", served.push_upload, data, time.monotonic(), timestamp, raw))


@router.post("", **answers(TransactionState, 201))
async def begin_transaction(
    request: Request,
    reference: ReferenceFile = None,
    reference_id: ReferenceId = None,
    gallery: Annotated[str | None, Form(description="the name of one to search, in place of a reference")] = None,
    source: Annotated[Source, Form(description=_SOURCES)] = "upload",
    deadline: Annotated[float | None, Form(description="seconds from the first frame; default: the settings'")] = None,
    explain: Annotated[Literal["flagged", "always", "never"], Form()] = "flagged",
    band: Band = 8,
    norm: Norm = "l2",
    label: Annotated[str, Form(description="your own text, for the log and the officer")] = "",
    lane: Annotated[str | None, Form(description="needed where the service has several")] = None,
    where: Where = 0,
) -> Any:
    """Opens a transaction. On each lane, one at a time may use the camera or the browser."""
    gate = gate_of(request)
    lane = gate.lane(lane).name
    options: dict[str, Any] = {"deadline": deadline, "explain": explain, "band": band, "norm": norm, "where": where}
    begin: Callable[..., Transaction] = partial(gate.verifier.transaction, label=label, lane=lane, **options)
    if gallery is None:
        return gate.begin(begin(await reference_of(gate, reference, reference_id, lane=lane)), source)
    if reference is not None or reference_id is not None:
        raise InputError("expected either a reference or a gallery, not both")
    # It reads the disk, so it leaves the event loop. It must not wait behind enrolments either.
    return gate.begin(await gate.run("frames", lambda: begin(gate.galleries.get(gallery))), source)


@router.get("/{id}", **answers(TransactionState))
async def get_transaction(request: Request, id: str) -> Any:
    """The latest prompt, and the decision with any review. Its explanation follows under /v1/decisions."""
    return gate_of(request).transactions.get(id).state


async def _events(served: ServedTransaction) -> AsyncIterator[str]:
    states: asyncio.Queue[State] = asyncio.Queue()
    loop = asyncio.get_running_loop()
    served.listeners.append(listener := lambda state: loop.call_soon_threadsafe(states.put_nowait, state))
    try:
        latest = served.state
        while not latest["decision"]:
            yield f"event: prompt\ndata: {json.dumps(latest)}\n\n"
            latest = await states.get()
        yield f"event: decision\ndata: {json.dumps(latest)}\n\n"
    finally:
        served.listeners.remove(listener)


@router.get("/{id}/events", **EVENT_STREAM)
async def stream_prompts(request: Request, id: str) -> StreamingResponse:
    """Server-sent events, each holding the state: `prompt` at each change of prompt, then one `decision`."""
    return StreamingResponse(_events(gate_of(request).transactions.get(id)), media_type="text/event-stream")


@router.post("/{id}/finish", **answers(TransactionState))
async def finish_transaction(request: Request, id: str) -> Any:
    """Decides on the frames so far, as the end of a recording does."""
    gate = gate_of(request)
    return await gate.run("frames", gate.transactions.get(id).end)


@router.delete("/{id}", **answers(TransactionState))
async def cancel_transaction(request: Request, id: str) -> Any:
    """Ends it in `error`, unless there is a decision already."""
    gate = gate_of(request)
    return await gate.run("frames", gate.transactions.get(id).end, ("interrupted", "the client cancelled it"))
