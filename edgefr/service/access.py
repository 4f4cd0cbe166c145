"""Who a request comes from: the token, the weaker credentials that follow from it, and the officers'."""

from __future__ import annotations

import hmac
import re
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from edgefr.core.errors import InputError
from edgefr.core.files import read_file, write_file
from edgefr.core.settings import DEFAULT_LANE
from edgefr.service.officers import Officers

Role = Literal["full", "officer", "kiosk", "metrics"]
_OFFICER_REQUESTS = re.compile(
    r"GET /(console|v1/(session|changes|decisions(/.*)?))|POST /v1/decisions/[^/]+/overrides"
)


class Caller(NamedTuple):
    role: Role
    name: str = ""  # an officer's, or the lane of a traveller's page

    def may(self, method: str, path: str) -> bool:
        """Whatever is not named here needs the full token."""
        return {
            "full": True,
            "officer": _OFFICER_REQUESTS.fullmatch(f"{method} {path}") is not None,
            "kiosk": path.startswith("/kiosk/"),
            "metrics": path == "/metrics",
        }[self.role]


def stored_token(path: Path) -> str:
    """Made at the first start, and readable by its owner only."""
    if not path.exists():
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_file(path, f"{secrets.token_urlsafe(32)}\n".encode(), private=True)
    return read_file(path, 2**20).decode("utf-8-sig", "replace").strip()


class Credentials:
    def __init__(self, token: str) -> None:
        if not re.fullmatch(r"[!-~]{1,512}", token):
            raise InputError("expected a token of 1 to 512 ASCII letters, digits and signs, with no spaces")
        self._token = token
        self.metrics = self._derived("metrics")

    def _derived(self, purpose: str) -> str:
        return hmac.digest(self._token.encode(), purpose.encode(), "sha256").hex()

    def kiosk(self, lane: str) -> str:
        """The credential of one lane's traveller's page."""
        return self._derived("kiosk" if lane == DEFAULT_LANE else f"kiosk:{lane}")

    def caller(self, authorization: bytes, lanes: Iterable[str], officers: Officers) -> Caller | None:
        scheme, _, given = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            return None
        if hmac.compare_digest(given := given.strip(), self._token.encode()):
            return Caller("full")
        others = {self.metrics: Caller("metrics")} | {self.kiosk(lane): Caller("kiosk", lane) for lane in lanes}
        for token, caller in others.items():
            if hmac.compare_digest(given, token.encode()):
                return caller
        name = officers.name_of(given)
        return None if name is None else Caller("officer", name)
