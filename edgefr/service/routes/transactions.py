"""`/v1/transactions`."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Query, Request
from fastapi.responses import JSONResponse, StreamingResponse

from edgefr.service.limits import Refusal
from edgefr.service.routes.common import (
    FRAME_BODY,
    Band,
    Norm,
    ReferenceFile,
    ReferenceId,
    frame_of,
    gate_of,
    reference_of,
)
from edgefr.service.schemas import TransactionState, answers
from edgefr.service.transactions import ServedTransaction, Source, State

router = APIRouter(prefix="/transactions", tags=["transactions"])
_SOURCES = "upload: you post the frames. camera: the service's own. browser: the traveller's page's webcam"


@router.post("/{id}/frames", openapi_extra=FRAME_BODY, **answers(TransactionState))
async def push_frame(
    request: Request,
    id: str,
    timestamp: Annotated[float | None, Query(description="a recording's own seconds; default: now")] = None,
) -> Any:
    """One encoded frame. Once there is a decision, further frames are ignored."""
    gate = gate_of(request)
    served = gate.transactions.get(id)
    if served.source != "upload":
        raise Refusal(409, f"this transaction takes its frames from the {served.source}")
    return JSONResponse(await gate.run("frames", gate.push, served, await frame_of(request), timestamp))


@router.post("", **answers(TransactionState, 201))
async def begin(
    request: Request,
    reference: ReferenceFile = None,
    reference_id: ReferenceId = None,
    source: Annotated[Source, Form(description=_SOURCES)] = "upload",
    deadline: Annotated[float | None, Form(description="seconds from the first frame; default: the settings'")] = None,
    explain: Annotated[Literal["flagged", "always", "never"], Form()] = "flagged",
    band: Band = 8,
    norm: Norm = "l2",
    label: Annotated[str, Form(description="your own text, for the log and the officer")] = "",
) -> Any:
    """Opens a transaction. One at a time may use the camera or the browser."""
    gate = gate_of(request)
    holder = await reference_of(gate, reference, reference_id)
    return gate.begin(holder, source, deadline=deadline, explain=explain, band=band, norm=norm, label=label)


@router.get("/{id}", **answers(TransactionState))
async def state(request: Request, id: str) -> Any:
    """The latest prompt, and the decision as it was given. Its explanation follows under /v1/decisions."""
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


@router.get("/{id}/events", response_class=StreamingResponse, responses={200: {"content": {"text/event-stream": {}}}})
async def events(request: Request, id: str) -> StreamingResponse:
    """Server-sent events, each holding the state: `prompt` at each change of prompt, then one `decision`."""
    return StreamingResponse(_events(gate_of(request).transactions.get(id)), media_type="text/event-stream")


@router.post("/{id}/finish", **answers(TransactionState))
async def finish(request: Request, id: str) -> Any:
    """Decides on the frames so far, as the end of a recording does."""
    gate = gate_of(request)
    return await gate.run("frames", gate.transactions.get(id).end)


@router.delete("/{id}", **answers(TransactionState))
async def cancel(request: Request, id: str) -> Any:
    """Ends it in `error`, unless there is a decision already."""
    gate = gate_of(request)
    return await gate.run("frames", gate.transactions.get(id).end, ("interrupted", "the client cancelled it"))
