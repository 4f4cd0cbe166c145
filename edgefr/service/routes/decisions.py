"""`/v1/decisions`: the audit log, as an officer uses it."""

from __future__ import annotations

import itertools
import time
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from edgefr.audit.log import LogEntry
from edgefr.audit.search import Search
from edgefr.core.errors import InputError
from edgefr.explain.words import summarise
from edgefr.media.images import encode_image
from edgefr.service import schemas
from edgefr.service.gate import Gate
from edgefr.service.limits import Refusal
from edgefr.service.routes.common import caller_of, gate_of
from edgefr.service.schemas import answers

router = APIRouter(tags=["decisions"])
_CHANGES = 200  # records in one answer
_COUNTED = 1000  # waiting cases, at most
_MAPPED_BANDS = 3
_TIME = "ISO 8601; with no zone, UTC"


def _with_pictures(gate: Gate, entry: LogEntry) -> LogEntry:
    """Adds the names of the pictures that can be fetched now."""
    kept = entry.get("evidence")
    stored = kept["sha256"] if kept and time.time() < kept["expires"] else ()
    return entry | {"pictures": list(stored or (() if entry["erased"] else gate.pictures.get(entry["id"])))}


def _picture(gate: Gate, entry: LogEntry, name: str) -> bytes:
    data = gate.log.evidence.read(entry["id"], entry.get("evidence"), name)
    if data is None and name in entry["pictures"] and (held := gate.pictures.get(entry["id"]).get(name)) is not None:
        data = encode_image(held, "JPEG")
    if data is None:
        raise Refusal(404, "no such picture is held or kept: it may have expired")
    return data


@router.get("/decisions", **answers(list[schemas.Entry]))
def list_decisions(
    request: Request,
    flagged: Annotated[bool, Query(description="only `reject` and `refer`")] = False,
    waiting: Annotated[bool, Query(description="only `reject`, `refer` and `error` with no review")] = False,
    q: Annotated[str, Query(max_length=200, description="part of a label, a subject or an id, in any case")] = "",
    lane: str | None = None,
    since: Annotated[datetime | None, Query(description=_TIME)] = None,
    until: Annotated[datetime | None, Query(description=_TIME)] = None,
    before: Annotated[int | None, Query(ge=1, lt=2**63, description="the last `number` of the page before")] = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
) -> Any:
    """Newest first."""
    gate = gate_of(request)
    entries = gate.log.entries(Search(flagged, waiting, q, lane, since, until), before)
    return [_with_pictures(gate, entry) for entry in itertools.islice(entries, limit)]


@router.get("/changes", **answers(schemas.Changes))
def list_changes(
    request: Request,
    after: Annotated[int | None, Query(ge=0, lt=2**63, description="the last answer's `number`; default: now")] = None,
) -> Any:
    """For a console that polls: the decisions that have gained a record, and each lane's problems."""
    gate = gate_of(request)
    chain, after_given = gate.log.chain, after is not None
    after = chain.last_number() if after is None else after
    records = chain.select(f"WHERE number > ? ORDER BY number LIMIT {_CHANGES}", (after,))
    entries = gate.log.entries_of([record.decision for record in records]) if records else {}
    waiting = itertools.islice(itertools.chain.from_iterable(Search(waiting=True).pages(chain)), _COUNTED)
    return {
        "number": records[-1].number if records else after,
        "decisions": [_with_pictures(gate, entry) for entry in entries.values()],
        "waiting": sum(1 for _ in waiting) if records or not after_given else None,
        "lanes": gate.lane_problems(),
    }


@router.get("/decisions/{id}", **answers(schemas.Entry))
def get_decision(request: Request, id: str) -> LogEntry:
    """A decision, with its explanation once that is done, and its overrides."""
    gate = gate_of(request)
    if (entry := gate.log.entry(id)) is None:
        raise Refusal(404, "no decision has this id")
    return _with_pictures(gate, entry)


@router.delete("/decisions/{id}", **answers(schemas.Entry))
def erase_decision(request: Request, id: str) -> LogEntry:
    """Erases its label, notes and pictures for good. The chain still verifies, and records the erasure."""
    gate = gate_of(request)
    entry = gate.log.erase(get_decision(request, id)["id"])
    gate.events.catch_up()
    return _with_pictures(gate, entry)


@router.get(
    "/decisions/{id}/evidence/{name}", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}}
)
def get_evidence(request: Request, id: str, name: str) -> Response:
    """One of the decision's `pictures`: `reference`, `presented`, `other`, `scene`, `pad_view` or `empty_scene`."""
    return Response(_picture(gate_of(request), get_decision(request, id), name), media_type="image/jpeg")


@router.get("/decisions/{id}/where", **answers(schemas.Explanation))
async def explain_where(request: Request, id: str) -> Any:
    """Explains the match of its `reference` and `presented` pictures, with the map of where the bands matter."""
    gate = gate_of(request)

    def explained() -> Any:
        entry, held = get_decision(request, id), gate.pictures.get(id)
        stored = partial(_picture, gate, entry)
        faces = [held[name] if name in held else stored(name) for name in ("reference", "presented")]
        found = gate.verifier.explain(faces[0], faces[1], aligned=True, where=_MAPPED_BANDS, background=True)
        found = replace(found, threshold=entry["match_threshold"])  # its lane's
        return replace(found, summary=summarise(found)).to_dict()

    return await gate.run("explanations", explained)


@router.post("/decisions/{id}/overrides", **answers(schemas.Entry, 201, conflict=schemas.Conflict))
def add_override(request: Request, id: str, override: schemas.Override) -> LogEntry:
    """Records an officer's own verdict, which becomes the `final_outcome`. The decision's record stays as it was."""
    gate, caller = gate_of(request), caller_of(request)
    if (officer := caller.name or override.officer) is None:
        raise InputError("officer: expected a name, since this credential is not an officer's")
    named_by = "credential" if caller.role == "officer" else "caller"
    decision = get_decision(request, id)["id"]
    entry = gate.log.add_override(decision, override.outcome, officer, override.note, override.supersedes, named_by)
    gate.events.catch_up()
    return _with_pictures(gate, entry)
