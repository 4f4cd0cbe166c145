"""A live source: a camera index, `csi[:N]` on a Jetson, an RTSP address or a GStreamer pipeline."""

from __future__ import annotations

import re
import threading
import weakref
from collections.abc import Iterator

import cv2
import numpy as np

from edgefr.errors import CameraError

_RETRY_SECONDS = 0.5


def csi_pipeline(sensor: int) -> str:
    """A CSI camera on a Jetson Orin, at 1280×720 and 30 frames a second."""
    return (
        f"nvarguscamerasrc sensor-id={sensor}"
        " ! video/x-raw(memory:NVMM),width=1280,height=720,framerate=30/1,format=NV12"
        " ! nvvidconv ! video/x-raw,format=BGRx ! videoconvert ! video/x-raw,format=BGR"
        " ! appsink drop=true max-buffers=1 sync=false"
    )


def redacted(source: int | str) -> str:
    """`source` without any password or token, for messages."""
    text = re.sub(r"(?<=://)\S*@", "", str(source))
    return re.sub(r"\?\S*|(?<=user-pw=)\S+|(?<=user-id=)\S+", "…", text)


class _Reader(threading.Thread):
    """Reads as fast as the source gives frames, keeps the newest, and reconnects."""

    def __init__(self, source: int | str, timeout: float) -> None:
        super().__init__(name="edgefr camera", daemon=True)
        self._source, self._timeout = source, timeout
        self.arrived = threading.Condition()
        self.newest: np.ndarray | None = None
        self.closed = threading.Event()
        self.capture = self._open()

    def _open(self) -> cv2.VideoCapture:
        if isinstance(self._source, int):
            return cv2.VideoCapture(self._source)
        if "!" in self._source.split():
            if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
                raise CameraError("this OpenCV has no GStreamer (PyPI's has none): use the system's OpenCV")
            return cv2.VideoCapture(self._source, cv2.CAP_GSTREAMER)
        limit = round(1000 * self._timeout)
        options = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, max(limit, 10_000), cv2.CAP_PROP_READ_TIMEOUT_MSEC, limit]
        return cv2.VideoCapture(self._source, cv2.CAP_FFMPEG, options)

    def run(self) -> None:
        while not self.closed.is_set():
            received, frame = self.capture.read()
            with self.arrived:
                self.newest = frame if received else None
                self.arrived.notify_all()
            if not received:
                self.capture.release()
                if not self.closed.wait(_RETRY_SECONDS):
                    self.capture = self._open()
        self.capture.release()

    def stop(self) -> None:
        self.closed.set()
        if self is not threading.current_thread():
            self.join()


class Camera:
    """Iterating gives the newest frame each time, however slow the consumer is, and never one twice."""

    def __init__(self, source: int | str = 0, timeout: float = 3.0) -> None:
        """A camera that gives no frame for `timeout` seconds raises `CameraError`, and keeps reconnecting."""
        self.name = f"camera {redacted(source)}"
        self._timeout = timeout
        if preset := re.fullmatch(r"csi(?::([0-9]))?", str(source)):
            source = csi_pipeline(int(preset[1] or 0))
        self._reader = _Reader(source, timeout)
        if not self._reader.capture.isOpened():
            raise CameraError(f"cannot open {self.name}")
        self._reader.start()
        self._stop = weakref.finalize(self, self._reader.stop)  # a camera that is dropped frees its device

    def read(self) -> np.ndarray:
        reader = self._reader
        with reader.arrived:
            reader.arrived.wait_for(lambda: reader.newest is not None or reader.closed.is_set(), self._timeout)
            frame, reader.newest = reader.newest, None
        if reader.closed.is_set():
            raise CameraError(f"{self.name} is closed")
        if frame is None:
            raise CameraError(f"{self.name} gave no frame for {self._timeout:g} seconds")
        return frame

    def __iter__(self) -> Iterator[np.ndarray]:
        with self._reader.arrived:
            self._reader.newest = None  # it may show the traveller before, if the stream has stalled since
        while True:
            yield self.read()

    def close(self) -> None:
        self._stop()

    def __enter__(self) -> Camera:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
