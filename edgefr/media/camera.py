"""A live source: a camera index or device, `csi[:N]` on a Jetson, an RTSP address or a GStreamer pipeline."""

from __future__ import annotations

import math
import os
import re
import threading
import time
import weakref
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from typing import Any

import cv2
import msgspec
import numpy as np

from edgefr.core.addresses import source_name
from edgefr.core.errors import CameraError, InputError
from edgefr.core.files import PathLike
from edgefr.core.settings import CameraSettings, Settings
from edgefr.media.frames import Frame, as_camera_frame
from edgefr.media.monitor import StreamMonitor

_CSI_FORMATS = {"bgr": "BGRx", "bgrx": "BGRx", "nv12": "NV12", "i420": "I420"}  # its converter has no plain BGR
_DEVICE_CODECS = {"yuyv": "YUYV"}  # the formats that OpenCV passes on from a device as they are
_RETRY_SECONDS = 0.5
_FRESH_SECONDS = 0.5  # an older frame may show the traveller before
_closers: weakref.WeakSet[threading.Thread] = weakref.WeakSet()  # of the cameras that are being closed


def csi_pipeline(sensor: int, settings: CameraSettings) -> str:
    """A CSI camera on a Jetson Orin, by default at 1280×720 and 30 frames a second. No step of it runs on the CPU."""
    (width, height), rate = settings.size or (1280, 720), Fraction(settings.fps or 30).limit_denominator(1001)
    if settings.format not in _CSI_FORMATS:
        raise InputError(
            f"expected a CSI camera's format to be one of {', '.join(_CSI_FORMATS)}, got {settings.format}"
        )
    return (
        f"nvarguscamerasrc sensor-id={sensor} ! video/x-raw(memory:NVMM),width={width},height={height}"
        f",framerate={rate.numerator}/{rate.denominator},format=NV12"
        f" ! nvvidconv ! video/x-raw,format={_CSI_FORMATS[settings.format]}"
        " ! appsink drop=true max-buffers=1 sync=false"
    )


def is_live(name: str) -> bool:
    # A stable name under /dev/v4l is a camera's even while it is unplugged, and its link is gone.
    named = re.match(r"(?i)(rtsps?|https?)://|csi(:[0-9])?$|[0-9]{1,3}$|/dev/v4l/by-(id|path)/.", name)
    return bool(named) or "!" in name.split() or _device_index(name) is not None


def _device_index(name: str) -> int | None:
    """Returns N if `name` is /dev/videoN, or a link that now leads there."""
    try:
        device = re.fullmatch(r"/dev/video([0-9]{1,3})", os.path.realpath(name))
    except (OSError, ValueError):
        return None
    return int(device[1]) if device else None


def _open_device(index: int, settings: CameraSettings) -> cv2.VideoCapture:
    """A device takes the nearest size and rate that it has. The codec comes first, since those depend on it."""
    if settings.format != "bgr" and settings.format not in _DEVICE_CODECS:
        raise InputError(f"expected a camera device's format to be bgr or yuyv, got {settings.format}")
    capture = cv2.VideoCapture(index)
    if codec := _DEVICE_CODECS.get(settings.format, settings.codec):
        capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*codec))
    if settings.size:
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, settings.size[0])
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, settings.size[1])
    if settings.fps:
        capture.set(cv2.CAP_PROP_FPS, settings.fps)
    if settings.format != "bgr":
        capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
    return capture


def _open(source: int | str, timeout: float, settings: CameraSettings) -> cv2.VideoCapture:
    if isinstance(source, int):
        return _open_device(source, settings)
    if "://" not in source and "!" not in source.split():
        # The link is followed at every reconnection: a camera that is plugged in again may get another number.
        index = _device_index(source)
        return cv2.VideoCapture() if index is None else _open_device(index, settings)
    # Both libraries print addresses, credentials and all, when a stream fails.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    getattr(cv2.utils, "logging", cv2).setLogLevel(0)
    limit = round(1000 * timeout)
    options = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, max(limit, 10_000), cv2.CAP_PROP_READ_TIMEOUT_MSEC, limit]
    if "!" not in source.split():
        if settings.format != "bgr":
            raise InputError(f"a network stream is decoded to bgr, and cannot have the format {settings.format}")
        # Each further decoding thread holds one frame back.
        return cv2.VideoCapture(source, cv2.CAP_FFMPEG, [*options, cv2.CAP_PROP_N_THREADS, 1])
    if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        raise CameraError("this OpenCV has no GStreamer (PyPI's has none): use the system's OpenCV")
    return cv2.VideoCapture(source, cv2.CAP_GSTREAMER, options)


class _Reader(threading.Thread):
    """Reads as fast as the source gives frames, keeps the newest, and reconnects."""

    def __init__(self, source: int | str, timeout: float, settings: CameraSettings) -> None:
        super().__init__(name="edgefr camera", daemon=True)
        self._open, self._settings = partial(_open, source, timeout, settings), settings
        self.changed, self.closed = threading.Condition(), threading.Event()
        self.newest: Frame | None = None
        self.arrived = -math.inf
        self.fault: str | None = None  # why there is no newest frame
        self.breaks = 0  # how often a run of frames has ended in a fault
        self._monitor = StreamMonitor(
            frozen_after=timeout, stalled_after=timeout, memory=1
        )  # loops are left to the transaction
        self.capture = self._open()

    def _next(self) -> Frame:
        self._monitor.wait_from(time.monotonic())
        received, pixels = self.capture.read()
        now = time.monotonic()
        if not received or self._monitor.stall(now):  # FFmpeg answers a time-out with what it had held back
            raise CameraError("stopped giving frames")
        try:
            frame = as_camera_frame(pixels, self._settings)
        except InputError as error:
            raise CameraError(f"gives frames that cannot be used: {error}") from error
        # Only exact copies call for a reconnection. Under a ticking clock the link works, and the scene may be empty.
        if not self._monitor.is_new(frame, now) and self._monitor.is_frozen(face_in_view=False):
            raise CameraError("repeats one frozen picture")
        return frame

    def run(self) -> None:
        while not self.closed.is_set():
            try:
                if not self.capture.isOpened():
                    self.capture = self._open()
                self._publish(self._next(), None)
            except (CameraError, cv2.error) as error:
                self._publish(None, str(error) if isinstance(error, CameraError) else "failed in OpenCV")
                self.capture.release()
                self.closed.wait(_RETRY_SECONDS)
        self.capture.release()

    def _publish(self, frame: Frame | None, fault: str | None) -> None:
        with self.changed:
            self.breaks += frame is None and self.newest is not None
            self.newest, self.fault, self.arrived = frame, fault, time.monotonic()
            self.changed.notify_all()

    def stop(self) -> None:
        self.closed.set()
        with self.changed:
            self.changed.notify_all()
        if self is not threading.current_thread():
            self.join()


class Camera:
    """Iterating gives the newest frame each time, however slow the consumer is, and never one twice."""

    def __init__(self, source: int | PathLike = 0, timeout: float = 3.0, **settings: Any) -> None:
        """A camera that drops, or gives nothing new for `timeout` seconds, raises `CameraError` and reconnects.

        `settings` are those of a settings file's `[camera]`: `size`, `fps`, `codec`, `format`, `rotate` and `mirror`.
        With any of the last three it gives `Frame`s, and otherwise BGR arrays (BGRx for `csi`).
        """
        asked = Settings(camera=settings).camera  # type: ignore[arg-type]
        self._gives_arrays = (asked.format, asked.rotate, asked.mirror) == ("bgr", 0, False)
        source = source if isinstance(source, int) else str(source)
        self.name = f"camera {source_name(source)}"
        if not is_live(str(source)):
            raise InputError(f"{source_name(source)} is not a camera index or device, a stream or a GStreamer pipeline")
        if not 0 < timeout <= 600:
            raise InputError(f"expected a timeout over 0 and up to 600 seconds, got {timeout!r}")
        if preset := re.fullmatch(r"(?i)csi(?::([0-9]))?", str(source)):
            source = csi_pipeline(int(preset[1] or 0), asked)
        elif re.fullmatch(r"[0-9]+", str(source)):
            source = int(source)
        for closer in list(_closers):  # it may still hold this very device
            closer.join(timeout)
        self._timeout, self._reader = timeout, _Reader(source, timeout, asked)
        if not self._reader.capture.isOpened():
            raise CameraError(f"cannot open {self.name}")
        self._taken, self._breaks = -math.inf, 0  # the reader's `arrived` and `breaks` at the last read
        self._reader.start()
        self._stop = weakref.finalize(self, self._reader.stop)  # a camera that is dropped frees its device

    @classmethod
    def from_settings(cls, settings: CameraSettings, source: int | PathLike | None = None) -> Camera:
        """The camera that `settings` describe, or `source` in place of theirs."""
        options = msgspec.structs.asdict(settings)
        options["source"] = settings.source if source is None else source
        return cls(**options)

    def peek(self) -> Frame | None:
        """The newest frame, which `read` can still give. `None` while the camera has a fault."""
        with self._reader.changed:
            return self._reader.newest if time.monotonic() - self._reader.arrived < self._timeout else None

    def read(self) -> Frame | np.ndarray:
        """Waits for a frame that is newer than the last one read. Raises `CameraError` if the camera has a fault."""
        reader, now = self._reader, time.monotonic()
        with reader.changed:
            if now - self._taken > self._timeout:  # nobody was reading, so earlier breaks interrupted nobody
                self._breaks = reader.breaks
            since = max(self._taken, now - _FRESH_SECONDS)

            def ready() -> bool:
                return reader.newest is not None and reader.arrived > since

            reader.changed.wait_for(
                lambda: ready() or reader.breaks > self._breaks or reader.closed.is_set(), self._timeout
            )
            broken, self._breaks = reader.breaks > self._breaks, reader.breaks
            if reader.closed.is_set():
                raise CameraError(f"{self.name} is closed")
            if broken or not ready():
                cause = "was interrupted" if broken else f"gave no frame for {self._timeout:g} seconds"
                raise CameraError(f"{self.name} {reader.fault or cause}")
            assert reader.newest is not None
            self._taken = reader.arrived
            return reader.newest.data if self._gives_arrays else reader.newest

    def __iter__(self) -> Iterator[Frame | np.ndarray]:
        with self._reader.changed:  # only what comes from now on
            self._taken, self._breaks = time.monotonic(), self._reader.breaks
        while True:
            yield self.read()

    def close(self) -> None:
        """Frees the device, as the end of a `with` block does."""
        self._stop()

    def __enter__(self) -> Camera:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()


def close_in_background(camera: Camera) -> None:
    """The next camera that opens waits for this, and so does Python's exit."""
    closer = threading.Thread(target=camera.close, name="edgefr camera closer", daemon=False)
    try:
        closer.start()
    except RuntimeError:  # Python is exiting
        camera.close()
    else:
        _closers.add(closer)
