"""What the routes share."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Any, Literal

from fastapi import File, Form, Request, UploadFile
from fastapi.responses import StreamingResponse

from edgefr.core.errors import InputError
from edgefr.core.reference import Reference
from edgefr.service.access import Caller
from edgefr.service.gate import Gate

_FACE = "a photo, a passport's data group 2, or a saved reference"
FaceFile = Annotated[UploadFile, File(description=_FACE)]
ReferenceFile = Annotated[UploadFile | None, File(description=f"{_FACE}; or give reference_id")]
ReferenceId = Annotated[str | None, Form(description="from POST /v1/references")]
Band = Annotated[float, Form(description="the width of a band, in cycles")]
Where = Annotated[int, Form(description="for how many bands of a match to map where they matter")]
Norm = Annotated[Literal["l1", "l2"], Form()]
_BYTES = {"schema": {"type": "string", "format": "binary"}}
FRAME_BODY = {"requestBody": {"required": True, "content": {"image/*": _BYTES, "application/octet-stream": _BYTES}}}
EVENT_STREAM: dict[str, Any] = {
    "response_class": StreamingResponse,
    "responses": {200: {"content": {"text/event-stream": {}}}},
}


def gate_of(request: Request) -> Gate:
    return request.app.state.gate


def caller_of(request: Request) -> Caller:
    return request.scope["caller"]


async def refuse_unknown_fields(request: Request) -> None:
    """FastAPI passes over them, so a misspelt `lane` or `deadline` would quietly get the default."""
    expected = request.scope["route"].dependant
    places: list[Any] = [("the address", request.query_params, expected.query_params)]
    if expected.body_params:
        places.append(("the form", await request.form(), expected.body_params))
    for place, given, parameters in places:
        known = [parameter.alias for parameter in parameters]
        if unknown := [name for name in given if name not in known]:
            raise InputError(f"{unknown[0][:100]}: unknown field in {place}, which takes {', '.join(known) or 'none'}")


async def enrolled(gate: Gate, field: str, data: bytes, **options: Any) -> Reference:
    """The verifier is given bytes and never text, which it would take for a path."""
    try:
        return await gate.run("photos", partial(gate.verifier.enroll, data, **options))
    except InputError as error:
        error.args = (f"{field}: {error}",)
        raise


async def reference_or_bytes(gate: Gate, upload: UploadFile | None, name: str | None) -> Reference | bytes:
    if upload is not None and name is None:
        return await upload.read()
    if name is not None and upload is None:
        return gate.references.get(name)
    raise InputError("expected either the file `reference` or the field `reference_id`")


async def reference_of(gate: Gate, upload: UploadFile | None, name: str | None, **options: Any) -> Reference:
    given = await reference_or_bytes(gate, upload, name)
    return given if isinstance(given, Reference) else await enrolled(gate, "reference", given, **options)


async def frame_of(request: Request) -> bytes:
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise InputError("expected the frame as the request's body, not in a form: with curl, use --data-binary @FILE")
    return await request.body()
