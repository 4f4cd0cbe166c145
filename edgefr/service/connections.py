"""Accepts connections, and drops those that keep the service waiting.

A connection needs no token, and uvicorn bounds neither their number nor the wait for a first request. Idle ones could
take every file descriptor of the process, and leave none for the gate's controller or for the log.
"""

from __future__ import annotations

import asyncio
import errno
import logging
import socket
import sys
import time
from collections.abc import Callable, Collection

from uvicorn.protocols.http.h11_impl import H11Protocol

from edgefr.service import limits

_RETRY_SECONDS = 0.05
_GRACE_SECONDS = 0.1  # in which a new connection can send its request before another takes its place
_WARNING_SECONDS = 60
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


class Connection(H11Protocol):
    """An HTTP connection that knows how long it has waited for its client."""

    waiting_since = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.waiting_since = time.monotonic()
        super().connection_made(transport)

    def on_response_complete(self) -> None:
        self.waiting_since = time.monotonic()
        super().on_response_complete()

    def pause_writing(self) -> None:
        self.waiting_since = time.monotonic()
        super().pause_writing()

    @property
    def waiting(self) -> bool:
        """Whether the client has yet to send a request's headers, or to read an answer. `Guard` bounds a body."""
        return self.cycle is None or self.cycle.response_complete or self.flow.write_paused

    @property
    def overdue(self) -> bool:
        allowed = limits.UNREAD_SECONDS if self.transport.get_write_buffer_size() else limits.HEADER_SECONDS
        return self.waiting and time.monotonic() - self.waiting_since > allowed

    def drop(self) -> None:
        """Closes it now. A plain `close` would wait for the client to read what is left."""
        self.connections.discard(self)
        self.transport.abort()


def connection_limit() -> int:
    """Leaves half of the process's file descriptors to the log, the camera and the models."""
    if sys.platform == "win32":
        return limits.CONNECTIONS
    import resource

    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return limits.CONNECTIONS if files == resource.RLIM_INFINITY else min(limits.CONNECTIONS, files // 2)


def drop_overdue(connections: Collection[Connection]) -> None:
    for connection in [item for item in connections if item.overdue]:
        connection.drop()


def _make_room(connections: Collection[Connection]) -> bool:
    """Drops the connection that has waited longest for its client. Returns whether there was one."""
    latest = time.monotonic() - _GRACE_SECONDS
    idle = (item for item in connections if item.waiting and item.waiting_since < latest)
    oldest = min(idle, key=lambda item: item.waiting_since, default=None)
    if oldest is not None:
        oldest.drop()
    return oldest is not None


async def accept_forever(
    listener: socket.socket, connections: Collection[Connection], new_connection: Callable[[], Connection]
) -> None:
    """Accepts one at a time. asyncio's own server takes a whole backlog at once, before any can be counted."""
    loop, limit, next_warning = asyncio.get_running_loop(), connection_limit(), 0.0
    listener.setblocking(False)
    while True:
        try:
            client, _ = await loop.sock_accept(listener)
        except OSError as error:
            if time.monotonic() >= next_warning:
                next_warning = time.monotonic() + _WARNING_SECONDS
                logging.getLogger("edgefr").warning("cannot accept a connection: %s", error.strerror)
            freed = error.errno in _OUT_OF_RESOURCES and _make_room(connections)
            await asyncio.sleep(0 if freed else _RETRY_SECONDS)
            continue
        try:
            while len(connections) >= limit and not _make_room(connections):
                await asyncio.sleep(_RETRY_SECONDS)  # every one is new, or in the middle of a request
            await loop.connect_accepted_socket(new_connection, client)
        except OSError:  # the client has gone already
            client.close()
