"""One lane of the service: its camera, the transaction at its gate, and the page that shows it."""

from __future__ import annotations

import time
from typing import Any

from edgefr.core.errors import InputError
from edgefr.decide.lane import Lane
from edgefr.service import limits
from edgefr.service.lane_camera import LaneCamera
from edgefr.service.look import load_logo, load_words
from edgefr.service.transactions import ServedTransaction, Source


class ServedLane:
    """With no camera of its own, it takes the webcam of one traveller's page, which is said to own it."""

    def __init__(self, lane: Lane) -> None:
        self.name, self.settings = lane.name, lane.settings
        self.words, self.logo = load_words(lane.settings.page), load_logo(lane.settings.page)
        self.camera: LaneCamera | None = None
        self.at_gate: ServedTransaction | None = None  # the latest that its page shows
        self._owner: str | None = None  # the name that the page gave itself
        self._owner_seen, self._webcam_works = 0.0, True

    def check_source(self, source: Source) -> None:
        if source == "camera" and self.camera is None:
            raise InputError("the lane has no camera: start with --camera, or use the source browser or upload")
        if source == "browser" and self.camera is not None:
            raise InputError("the traveller's page shows the lane's own camera: use the source camera")

    @property
    def camera_fails(self) -> bool:
        if self.camera is not None:
            return self.camera.peek() is None
        return self._owned and not self._webcam_works

    @property
    def _owned(self) -> bool:
        return self._owner is not None and time.monotonic() - self._owner_seen < limits.PAGE_SECONDS

    def claim(self, page: str, webcam_works: bool = True) -> bool:
        """Makes or keeps `page` the owner, unless another page is. Returns whether it may show the lane."""
        if self.camera is not None:
            return True
        if self._owned and self._owner != page:
            return False
        self._owner, self._owner_seen, self._webcam_works = page, time.monotonic(), webcam_works
        return True

    def release(self, page: str) -> None:
        if self._owner == page:
            self._owner = None

    def for_traveller(self, page: str | None) -> dict[str, Any] | None:
        """What `page` may show of the transaction at the gate."""
        served = self.at_gate
        shown = served and served.for_traveller()
        if served and shown and None not in (page, served.page) and page != served.page and not served.referred:
            return None  # it is about whoever stood before another page's webcam
        return shown or None
