"""Remembers which verifier made each reference, since a gallery has no models of its own.

A gallery keeps no picture, so what an explanation needs of it must be computed before it is dropped. That takes eleven
embeddings, which a plain `enroll` should not pay for.
"""

from __future__ import annotations

import weakref
from dataclasses import replace
from typing import Protocol

from edgefr.core.bands import Bands
from edgefr.core.reference import Reference
from edgefr.models.pack import Calibration, Pack


class Enroller(Protocol):
    pack: Pack

    def enroll(self, photo: Reference, *, keep_image: bool) -> Reference: ...


_enrollers: weakref.WeakKeyDictionary[Reference, weakref.ref[Enroller]] = weakref.WeakKeyDictionary()


def remember_enroller(reference: Reference, enroller: Enroller) -> Reference:
    _enrollers[reference] = weakref.ref(enroller)
    return reference


def _enroller_of(reference: Reference) -> Enroller | None:
    found = _enrollers.get(reference)
    return None if found is None else found()


def without_image(reference: Reference) -> Reference:
    """Drops the picture, and keeps the reference's half of an explanation if it has one or its verifier can make it."""
    if reference.crop is not None and Bands() not in reference.masked and (enroller := _enroller_of(reference)):
        return enroller.enroll(reference, keep_image=False)
    return replace(reference, crop=None)


def match_calibration(reference: Reference) -> Calibration | None:
    enroller = _enroller_of(reference)
    return None if enroller is None else enroller.pack.match
