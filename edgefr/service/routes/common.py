"""What the routes share."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Any, Literal

from fastapi import File, Form, Request, UploadFile

from edgefr.core.errors import InputError
from edgefr.core.reference import Reference
from edgefr.service.gate import Gate

_FACE = "a photo, a passport's data group 2, or a saved reference"
FaceFile = Annotated[UploadFile, File(description=_FACE)]
ReferenceFile = Annotated[UploadFile | None, File(description=f"{_FACE}; or give reference_id")]
ReferenceId = Annotated[str | None, Form(description="from POST /v1/references")]
Band = Annotated[float, Form(description="the width of a band, in cycles")]
Norm = Annotated[Literal["l1", "l2"], Form()]
FRAME_BODY = {
    "requestBody": {"required": True, "content": {"image/*": {"schema": {"type": "string", "format": "binary"}}}}
}


def gate_of(request: Request) -> Gate:
    return request.app.state.gate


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
