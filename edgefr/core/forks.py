"""Lets an object that owns threads or locks start afresh in a forked child, which inherits the locks but no thread."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Protocol

# Background work holds this while it computes, and a fork waits for it. Otherwise the child could inherit a lock
# inside a library, held by a thread that it does not have.
FORK_GUARD = threading.RLock()


class Restartable(Protocol):
    def restart(self) -> None:
        """Replaces the object's locks and threads with new ones."""


_restartable: weakref.WeakSet[Restartable] = weakref.WeakSet()


def restart_after_fork(owner: Restartable) -> None:
    _restartable.add(owner)


def _in_child() -> None:
    FORK_GUARD.release()
    for owner in list(_restartable):
        owner.restart()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=FORK_GUARD.acquire, after_in_parent=FORK_GUARD.release, after_in_child=_in_child)
