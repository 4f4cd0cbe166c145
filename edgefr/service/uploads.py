"""From a request's bytes to a camera's frame."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from edgefr.core.errors import InputError
from edgefr.core.settings import CameraSettings
from edgefr.media.frames import Frame
from edgefr.media.images import decode_picture
from edgefr.service import limits


class RawLayout(NamedTuple):
    """Of pixels as they lie in a camera's memory, with no padding between rows."""

    format: str
    width: int
    height: int

    @property
    def shape(self) -> tuple[int, ...]:
        if self.format in ("nv12", "i420"):
            return self.height * 3 // 2, self.width
        return self.height, self.width, 2 if self.format == "yuyv" else len(self.format)


def uploaded_frame(data: bytes, camera: CameraSettings, raw: RawLayout | None = None) -> Frame:
    """An encoded image, or `raw` pixels, turned as the `camera`'s settings say."""
    if raw is None:
        picture = decode_picture(data, "the frame", limits.FRAME_PIXELS)
        return Frame(picture.pixels, picture.format, camera.rotate, camera.mirror)
    name = f"a {raw.width}×{raw.height} {raw.format} frame"
    if raw.format in ("nv12", "i420") and (raw.width % 2 or raw.height % 2):
        raise InputError(f"expected an even width and height, got {name}")
    if len(data) != (size := int(np.prod(raw.shape))):
        raise InputError(f"expected {size} bytes for {name}, got {len(data)}")
    return Frame(np.frombuffer(data, np.uint8).reshape(raw.shape), raw.format, camera.rotate, camera.mirror)
