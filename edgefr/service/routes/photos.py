"""`/v1/compare`, `/v1/explain` and `/v1/references`."""

from __future__ import annotations

import io
import re
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response

from edgefr.core.encryption import encrypt
from edgefr.core.errors import InputError
from edgefr.explain.influence import Explanation
from edgefr.service import limits, schemas
from edgefr.service.routes.common import (
    Band,
    FaceFile,
    Norm,
    ReferenceFile,
    ReferenceId,
    Where,
    enrolled,
    gate_of,
    reference_or_bytes,
)
from edgefr.service.schemas import answers

router = APIRouter(tags=["photos"])
Aligned = Annotated[bool, Form(description="take the images as finished 112×112 crops")]
_FIELDS = {"first": "reference", "second": "probe"}  # the form's names for the pictures that `compare` counts


@router.post("/compare", **answers(schemas.Comparison))
async def compare_photos(
    request: Request,
    probe: FaceFile,
    reference: ReferenceFile = None,
    reference_id: ReferenceId = None,
    aligned: Aligned = False,
) -> Any:
    """Compares two photos. No attack check runs, so a match is no proof that anyone is present."""
    gate = gate_of(request)
    first, second = await reference_or_bytes(gate, reference, reference_id), await probe.read()
    try:
        return (await gate.run("photos", partial(gate.verifier.compare, first, second, aligned=aligned))).to_dict()
    except InputError as error:
        error.args = (re.sub("^(first|second) picture", lambda role: _FIELDS[role[1]], str(error)),)
        raise


def _picture(explanation: Explanation) -> bytes:
    from edgefr.explain.plots import draw

    draw(explanation).savefig(output := io.BytesIO(), format="png")
    return output.getvalue()


@router.post("/explain", **answers(schemas.Explanation))
async def explain_photos(
    request: Request,
    probe: FaceFile,
    reference: ReferenceFile = None,
    reference_id: ReferenceId = None,
    band: Band = 8,
    norm: Norm = "l2",
    aligned: Aligned = False,
    where: Where = 0,
    plot: Annotated[bool, Form(description="answer with a PNG picture in place of JSON")] = False,
) -> Any:
    """Each frequency band's influence on the match score. It gives way to frames."""
    gate = gate_of(request)
    first, second = await reference_or_bytes(gate, reference, reference_id), await probe.read()
    work = partial(gate.verifier.explain, first, second, band, norm, aligned=aligned, where=where, background=True)
    result = await gate.run("explanations", work)
    if plot:
        return Response(await gate.run("explanations", _picture, result), media_type="image/png")
    return result.to_dict()


@router.post("/references", **answers(schemas.NewReference, 201))
async def add_reference(
    request: Request,
    reference: FaceFile,
    keep_image: Annotated[bool, Form(description="without it, only the default bands are explained")] = True,
) -> Any:
    """Enrolls a face. It is held in memory, and never written to disk."""
    gate = gate_of(request)
    name = gate.references.add(await enrolled(gate, "reference", await reference.read(), keep_image=keep_image))
    return {"id": name, "expires_in": limits.REFERENCE_SECONDS}


@router.get("/references/{id}", response_class=Response)
async def get_reference(request: Request, id: str) -> Response:
    """The reference's file, which can be uploaded wherever a photo can. It is encrypted if the service has a key."""
    gate = gate_of(request)
    return Response(
        encrypt(gate.references.get(id).to_bytes(), gate.verifier.key), media_type="application/octet-stream"
    )


@router.delete("/references/{id}", status_code=204, response_model=None)
async def delete_reference(request: Request, id: str) -> None:
    """Forgets it now."""
    gate_of(request).references.get(id, remove=True)
