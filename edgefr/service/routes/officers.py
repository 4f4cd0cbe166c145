"""`/v1/officers`."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Request

from edgefr.core.errors import InputError
from edgefr.service import schemas
from edgefr.service.limits import Refusal
from edgefr.service.routes.common import gate_of
from edgefr.service.schemas import answers

router = APIRouter(prefix="/officers", tags=["officers"])


@router.get("", **answers(list[schemas.Officer]))
def list_officers(request: Request) -> Any:
    """Those who have a credential."""
    return [{"name": name} for name in gate_of(request).officers.names()]


@router.post("", **answers(schemas.NewOfficer, 201))
def add_officer(request: Request, officer: schemas.Officer) -> Any:
    """Makes a credential that can only read and review decisions. It is shown this once."""
    return {"name": officer.name, "token": gate_of(request).officers.add(officer.name)}


@router.delete("/{name:path}", status_code=204, response_model=None)
def remove_officer(request: Request, name: str) -> None:
    """Revokes the credential at once."""
    try:
        gate_of(request).officers.remove(name)
    except InputError as error:
        raise Refusal(404, str(error)) from error
