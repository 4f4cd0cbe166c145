"""A lane's own camera, which need not be there when the service starts."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

from edgefr.core.errors import CameraError, EdgefrError
from edgefr.core.settings import CameraSettings
from edgefr.media.camera import Camera
from edgefr.media.frames import Frame, as_camera_frame

CameraLike = Camera | int | str  # an open camera, or its source
_RETRY_SECONDS = 1


class LaneCamera:
    """It tries to open its source until that works. From then on the `Camera` reconnects by itself."""

    def __init__(self, source: CameraLike, settings: CameraSettings, warm_up: Callable[[Frame], None]) -> None:
        """`warm_up` is given the first frame, before any traveller's."""
        self._source, self._settings, self._warm_up = source, settings, warm_up
        self._camera: Camera | None = None
        self.fault: EdgefrError = CameraError("the camera is not open yet")
        self.tried, self._closed, self._lock = threading.Event(), threading.Event(), threading.Lock()
        threading.Thread(target=self._open, name="edgefr camera opener", daemon=True).start()

    def _open(self) -> None:
        while self._camera is None and not self._closed.is_set():
            try:
                source = self._source
                self._adopt(Camera.from_settings(self._settings, source) if isinstance(source, int | str) else source)
            except EdgefrError as error:
                self.fault = error
            self.tried.set()
            self._closed.wait(_RETRY_SECONDS)

    def _adopt(self, camera: Camera) -> None:
        with self._lock:
            if self._closed.is_set():
                camera.close()
                return
            with suppress(EdgefrError):  # the lane's health reports it
                self._warm_up(as_camera_frame(camera.read(), self._settings))
            self._camera = camera

    def peek(self) -> Frame | None:
        """The newest frame, or `None` while the camera has a fault."""
        return self._camera.peek() if self._camera else None

    def frames(self) -> Iterator[Frame]:
        if self._camera is None:
            raise CameraError(str(self.fault))
        for frame in self._camera:
            yield as_camera_frame(frame, self._settings)

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            if self._camera is not None:
                self._camera.close()
