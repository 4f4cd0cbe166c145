"""`/v1/galleries`."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Form, Request

from edgefr.gallery.entries import clean_name, expiry_time, parse_expiry
from edgefr.gallery.gallery import Gallery
from edgefr.gallery.thresholds import largest_gallery
from edgefr.service import schemas
from edgefr.service.gate import Gate
from edgefr.service.limits import Refusal
from edgefr.service.routes.common import ReferenceFile, ReferenceId, gate_of, reference_of
from edgefr.service.schemas import answers

router = APIRouter(prefix="/galleries", tags=["galleries"])


def _summary(gate: Gate, gallery: Gallery) -> dict[str, Any]:
    pack = gate.verifier.pack
    fpir = min(lane.settings.gallery.max_fpir for lane in gate.lanes.values())
    largest = largest_gallery(pack.embedder.manifest.sha256, pack.match, fpir)
    return {"name": gallery.name, "size": len(gallery), "largest_gallery": largest}


@router.get("", **answers(list[str]))
def list_galleries(request: Request) -> Any:
    """Their names."""
    return gate_of(request).galleries.names()


@router.put("/{name}", **answers(schemas.GallerySummary))
def create_gallery(request: Request, name: str) -> Any:
    """Makes an empty gallery, unless there is one of this name. Adding a first entry does the same."""
    gate = gate_of(request)
    return _summary(gate, gate.galleries.get(name, create=True))


@router.get("/{name}", **answers(schemas.GalleryListing))
def get_gallery(request: Request, name: str) -> Any:
    """Its entries, in the order of their enrolment."""
    gate = gate_of(request)
    gallery = gate.galleries.get(name)
    return _summary(gate, gallery) | {"entries": [entry.to_dict() for entry in gallery.entries()]}


@router.delete("/{name}", status_code=204, response_model=None)
def delete_gallery(request: Request, name: str) -> None:
    """Erases every entry, and the gallery. A transaction that is searching it ends in `error`."""
    gate_of(request).galleries.delete(name)


@router.post("/{name}/entries", **answers(schemas.Enrolment, 201))
async def add_entry(
    request: Request,
    name: str,
    subject: Annotated[str, Form(description="your own text, which an accept gives back")],
    reference: ReferenceFile = None,
    reference_id: ReferenceId = None,
    expires: Annotated[str, Form(description="such as 12h, 7d or 2030-01-31T18:00Z; default: never")] = "",
    keep_image: Annotated[bool, Form(description="store the face's picture, for officers to see")] = False,
    replace: Annotated[bool, Form(description="enrol this subject anew, if they are enrolled already")] = False,
) -> Any:
    """Enrols a face on the disk. `duplicates` are other subjects who seem to have the same face."""
    gate, subject, until = gate_of(request), clean_name(subject), parse_expiry(expires)
    expiry_time(until)  # so that bad input makes no gallery
    face = await reference_of(gate, reference, reference_id)
    gallery = await gate.run("photos", gate.galleries.get, name, True)
    adding = partial(gallery.add, subject, face, expires=until, keep_image=keep_image, replace=replace)
    return (await gate.run("photos", adding)).to_dict()


@router.delete("/{name}/entries/{subject:path}", status_code=204, response_model=None)
def remove_entry(request: Request, name: str, subject: str) -> None:
    """Overwrites all that the gallery holds of this subject."""
    gallery = gate_of(request).galleries.get(name)
    if subject not in gallery:
        raise Refusal(404, "this subject is not enrolled")
    gallery.remove(subject)
