"""`/v1/events`."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request
from fastapi.responses import StreamingResponse

from edgefr.core.errors import LogError
from edgefr.service.events import Events
from edgefr.service.routes.common import EVENT_STREAM, gate_of

router = APIRouter(tags=["events"])
_QUIET_SECONDS = 15  # after which a comment shows the client, and any proxy, that the stream is alive


async def _stream(events: Events, last_id: int, lane: str | None) -> AsyncIterator[str]:
    woken, loop = asyncio.Event(), asyncio.get_running_loop()
    events.listeners.append(listener := lambda: loop.call_soon_threadsafe(woken.set))
    try:
        while True:
            woken.clear()
            stopping = events.ended
            try:
                while last_id < events.latest:
                    found, last_id = await asyncio.to_thread(events.after, last_id)
                    for event in found:
                        if lane in (None, event.data["lane"]):
                            yield f"id: {event.id}\nevent: {event.name}\ndata: {json.dumps(event.data)}\n\n"
            except LogError:
                pass  # the stream stays where it is, and the log's recovery wakes it
            if stopping:
                return
            try:
                await asyncio.wait_for(woken.wait(), _QUIET_SECONDS)
            except asyncio.TimeoutError:
                yield ": alive\n\n"
    finally:
        events.listeners.remove(listener)


@router.get("/events", **EVENT_STREAM)
async def stream_events(
    request: Request,
    lane: Annotated[str | None, Query(description="only this lane's")] = None,
    after: Annotated[int | None, Query(ge=0, description="an event's id, or 0 for all; default: from now on")] = None,
    last_event_id: Annotated[
        int | None, Header(ge=0, description="the same, as a reconnecting client sends it")
    ] = None,
) -> StreamingResponse:
    """Server-sent events of every lane.

    `decision`, `review` and `erasure` hold the decision as it stands now. `fault` and `recovery` hold `problems`.
    """
    gate, given = gate_of(request), after if last_event_id is None else last_event_id
    start = gate.events.latest if given is None else gate.events.resume_point(given)
    return StreamingResponse(_stream(gate.events, start, lane and gate.lane(lane).name), media_type="text/event-stream")
