"""`/v1/decisions`: the audit log, as an officer uses it."""

from __future__ import annotations

import itertools
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from edgefr.audit.log import Entry
from edgefr.audit.search import Search
from edgefr.service import schemas
from edgefr.service.limits import Refusal
from edgefr.service.routes.common import gate_of
from edgefr.service.schemas import answers

router = APIRouter(prefix="/decisions", tags=["decisions"])


@router.get("", **answers(list[schemas.Entry]))
def list_decisions(
    request: Request,
    flagged: Annotated[bool, Query(description="only `reject` and `refer`")] = False,
    before: Annotated[int | None, Query(ge=1, lt=2**63, description="the last `number` of the page before")] = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
) -> Any:
    """Newest first."""
    return list(itertools.islice(gate_of(request).log.entries(Search(flagged), before), limit))


@router.get("/{id}", **answers(schemas.Entry))
def get_decision(request: Request, id: str) -> Entry:
    """A decision, with its explanation once that is done, and its overrides."""
    if (entry := gate_of(request).log.entry(id)) is None:
        raise Refusal(404, "no decision has this id")
    return entry


@router.get("/{id}/evidence/{name}", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}})
def get_evidence(request: Request, id: str, name: str) -> Response:
    """The picture `reference`, `presented` or `scene`, if the service keeps evidence."""
    data = gate_of(request).log.evidence.read(id, get_decision(request, id)["evidence"], name)
    if data is None:
        raise Refusal(404, "no such picture was kept, or it has expired")
    return Response(data, media_type="image/jpeg")


@router.post("/{id}/overrides", **answers(schemas.Entry, 201))
def add_override(request: Request, id: str, override: schemas.Override) -> Entry:
    """Records an officer's own verdict. The decision's record stays as it was."""
    gate_of(request).log.add_override(get_decision(request, id)["id"], **override.model_dump())
    return get_decision(request, id)
