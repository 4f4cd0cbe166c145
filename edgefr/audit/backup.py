"""Copies a log while gates go on writing to it."""

from __future__ import annotations

from pathlib import Path

from edgefr.audit.hash_chain import FILE
from edgefr.audit.log import AuditLog
from edgefr.core.errors import InputError
from edgefr.core.files import replacing


def back_up(log: AuditLog, folder: Path, evidence: bool = False) -> None:
    """Makes `folder` a log of its own, with every record so far, and with `evidence` the unexpired pictures too."""
    if (folder / FILE).exists():
        raise InputError(f"{folder} holds a log already, which the backup would overwrite: choose another folder")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    # The database appears last, so a backup that was cut short is never taken for a whole one.
    with replacing(folder / FILE, private=True) as draft:
        log.chain.copy_to(draft)
        if evidence:
            log.evidence.copy_to(folder)
