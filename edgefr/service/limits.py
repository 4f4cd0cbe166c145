"""The service's bounds, and the answer past one."""

from __future__ import annotations

from starlette.exceptions import HTTPException

UPLOAD_BYTES = 32 * 2**20
KIOSK_UPLOAD_BYTES = 4 * 2**20
HEADER_SECONDS = 10  # for a request's headers, from the connection's start or its last answer
UPLOAD_SECONDS = 30
UNREAD_SECONDS = 30  # for an answer that the client does not read
CONNECTIONS = 512
FRAME_PIXELS = 36_000_000  # 8K
REQUESTS = 32  # at once, for each credential; as many streams again
OPEN_TRANSACTIONS = 32
ENDED_TRANSACTIONS = 256  # that can still be asked for; their decisions stay in the log
FIRST_FRAME_SECONDS = 30
REFERENCES = 1000
REFERENCE_SECONDS = 3600
GALLERIES = 256  # each keeps a file open
HELD_CASES = 100  # waiting for an officer, whose pictures are in memory: at most 0.8 MB each
HELD_SECONDS = 12 * 3600
PAGE_SECONDS = 4  # of silence, after which a traveller's page no longer owns its lane's webcam
REMEMBERED_FAULTS = 1000  # for an event stream that resumes


class Refusal(HTTPException):
    def __init__(self, status: int, message: str) -> None:
        retry = {"Retry-After": "1"}
        super().__init__(status, message, {401: {"WWW-Authenticate": "Bearer"}, 429: retry, 503: retry}.get(status))
