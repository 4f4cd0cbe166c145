"""The answers' shapes, for the OpenAPI description. Those of the library's results are derived from their classes."""

from __future__ import annotations

import dataclasses
import functools
import operator
import types
import typing
from typing import Any, Literal

from pydantic import BaseModel, Field, create_model

from edgefr.audit.reviews import MAX_NOTE
from edgefr.core import results
from edgefr.decide import decision
from edgefr.explain import influence
from edgefr.gallery import entries
from edgefr.service.transactions import Source


def _described(hint: Any) -> Any:
    if results.Result in getattr(hint, "__bases__", ()):
        return _model(hint)
    parts = tuple(map(_described, typing.get_args(hint)))
    if typing.get_origin(hint) is types.UnionType:
        return functools.reduce(operator.or_, parts)
    return types.GenericAlias(tuple, parts) if typing.get_origin(hint) is tuple else hint


@functools.cache
def _model(kind: Any) -> Any:
    hints = typing.get_type_hints(kind)
    fields: Any = {item.name: (_described(hints[item.name]), ...) for item in dataclasses.fields(kind) if item.repr}
    return create_model(kind.__name__, **fields)


class Override(BaseModel, str_strip_whitespace=True, extra="forbid"):
    outcome: Literal["accept", "reject"]
    officer: str | None = Field(None, description="only for the full token: an officer's credential has its own name")
    note: str = Field(min_length=1, max_length=MAX_NOTE)
    supersedes: int | None = Field(None, description="the `id` of the review in force, if there is one")


class LoggedOverride(BaseModel):
    id: int
    time: str
    outcome: Literal["accept", "reject"]
    officer: str
    note: str = Field(description="empty once erased")
    supersedes: int | None = None
    named_by: Literal["credential", "caller"] = Field("caller", description="who vouches for the officer's name")


Comparison, Explanation, Face = map(_model, (results.Comparison, influence.Explanation, results.Face))
_LATER: Any = {
    "explanation": (Explanation | None, ...),
    "explanation_status": (Literal["queued", "done", "skipped", "failed", "lost"] | None, ...),
    "final_outcome": (results.Outcome, Field(description="the review in force, or else its own `outcome`")),
    "overrides": (list[LoggedOverride], Field(description="oldest first; the last is in force")),
}
Decision = create_model("Decision", __base__=_model(decision.Decision), **_LATER)


class Problem(BaseModel):
    detail: str


class Conflict(Problem):
    review: LoggedOverride | None = Field(description="the one in force")


class Officer(BaseModel, str_strip_whitespace=True, extra="forbid"):
    name: str


class NewOfficer(Officer):
    token: str


class NewReference(BaseModel):
    id: str
    expires_in: int = Field(description="seconds")


Enrolment = _model(entries.Enrolment)


class GalleryEntry(BaseModel):
    subject: str
    enrolled: str
    expires: str | None
    has_image: bool


class GallerySummary(BaseModel):
    name: str
    size: int
    largest_gallery: int = Field(description="past this size, every search is referred")


class GalleryListing(GallerySummary):
    entries: list[GalleryEntry]


class TransactionState(BaseModel):
    id: str = Field(description="the decision's id too")
    source: Source
    lane: str
    prompt: results.Prompt = Field(description="for the traveller")
    prompt_code: str = Field(description="a key for translations, such as move_closer")
    face: Face | None  # type: ignore[valid-type]
    decision: Decision | None = Field(description="never show it to the traveller")  # type: ignore[valid-type]


class Entry(Decision):  # type: ignore[misc,valid-type]
    number: int = Field(description="of its record in the log")
    time: str
    refer_margin: float
    models: list[dict[str, str]]
    settings: dict[str, Any] | None = Field(None, description="those behind it; absent from records of 0.2")
    version: str | None = Field(None, description="edgefr's; absent from records of 0.2")
    evidence: dict[str, Any] | None = Field(description="`expires` in Unix seconds, and each picture's `sha256`")
    pictures: list[str] = Field(description="those that can be fetched now, from memory or from the evidence")
    waiting: bool = Field(description="it was sent to an officer, and has no review")
    erased: str | None = Field(description="when its label, notes and pictures were erased")


class Changes(BaseModel):
    number: int
    decisions: list[Entry]
    waiting: int | None = Field(description="how many cases wait, up to 1000; null if nothing has changed")
    lanes: dict[str, list[str]]


def answers(model: Any, status: int = 200, conflict: Any = None) -> dict[str, Any]:
    """A route's options. The model only describes: checking each answer against it would cost time."""
    responses = {status: {"model": model}} | ({409: {"model": conflict}} if conflict else {})
    return {"status_code": status, "response_model": None, "responses": responses}
