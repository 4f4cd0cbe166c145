"""The token, and the two weaker credentials that follow from it."""

from __future__ import annotations

import hmac
import re
import secrets
from pathlib import Path
from typing import Literal

from edgefr.core.errors import InputError
from edgefr.core.files import read_file, write_file

Role = Literal["full", "kiosk", "metrics"]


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
        self.tokens: dict[Role, str] = {"full": token}
        for role in ("kiosk", "metrics"):
            self.tokens[role] = hmac.new(token.encode(), role.encode(), "sha256").hexdigest()

    def role(self, authorization: bytes) -> Role | None:
        scheme, _, given = authorization.partition(b" ")
        found = [role for role, token in self.tokens.items() if hmac.compare_digest(given.strip(), token.encode())]
        return found[0] if found and scheme.lower() == b"bearer" else None
