"""The two pages and their assets."""

from __future__ import annotations

import functools
from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from edgefr.service.limits import Refusal

router = APIRouter(include_in_schema=False)
_FOLDER = Path(__file__).parents[1] / "pages"
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
ASSETS = {path.name: _TYPES[path.suffix] for path in _FOLDER.iterdir() if path.suffix in _TYPES}


@functools.cache
def page(name: str) -> bytes:
    return (_FOLDER / name).read_bytes()


@router.get("/")
async def home() -> Response:
    return RedirectResponse("console")


@router.get("/kiosk")
async def kiosk() -> Response:
    return HTMLResponse(page("kiosk.html"))


@router.get("/console")
async def console() -> Response:
    return HTMLResponse(page("console.html"))


@router.get("/assets/{name}")
async def asset(name: str) -> Response:
    if name not in ASSETS:
        raise Refusal(404, "no such asset")
    return Response(page(name), media_type=ASSETS[name])
