"""The answers' shapes, for the OpenAPI description. Those of the library's results are derived from their classes."""

from __future__ import annotations

import dataclasses
import functools
import operator
import types
import typing
from typing import Any, Literal

from pydantic import BaseModel, Field, create_model

from edgefr.core import results
from edgefr.decide import decision
from edgefr.explain import influence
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


Comparison, Explanation, Face = map(_model, (results.Comparison, influence.Explanation, results.Face))
_LATER: Any = {
    "explanation": (Explanation | None, ...),
    "explanation_status": (Literal["queued", "done", "skipped", "failed", "lost"] | None, ...),
}
Decision = create_model("Decision", __base__=_model(decision.Decision), **_LATER)


class Problem(BaseModel):
    detail: str


class NewReference(BaseModel):
    id: str
    expires_in: int = Field(description="seconds")


class TransactionState(BaseModel):
    id: str = Field(description="the decision's id too")
    source: Source
    prompt: results.Prompt = Field(description="for the traveller")
    prompt_code: str = Field(description="a key for translations, such as move_closer")
    face: Face | None  # type: ignore[valid-type]
    decision: Decision | None = Field(description="never show it to the traveller")  # type: ignore[valid-type]


class Override(BaseModel, str_strip_whitespace=True):
    outcome: Literal["accept", "reject"]
    officer: str = Field(min_length=1, max_length=100)
    note: str = Field(min_length=1, max_length=2000)


class LoggedOverride(Override):
    time: str


class Entry(Decision):  # type: ignore[misc,valid-type]
    number: int = Field(description="of its record in the log")
    time: str
    refer_margin: float
    models: list[dict[str, str]]
    settings: dict[str, Any] | None = Field(None, description="those behind it; absent from records of 0.2")
    version: str | None = Field(None, description="edgefr's; absent from records of 0.2")
    evidence: dict[str, Any] | None = Field(description="`expires` in Unix seconds, and each picture's `sha256`")
    overrides: list[LoggedOverride]


def answers(model: Any, status: int = 200) -> dict[str, Any]:
    """A route's options. The model only describes: checking each answer against it would cost time."""
    return {"status_code": status, "response_model": None, "responses": {status: {"model": model}}}
