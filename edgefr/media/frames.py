"""A camera's frame as it lies in memory. The kernels convert and turn only the pixels that they read."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from edgefr.core.errors import InputError
from edgefr.media.images import ImageLike, check_size, load_image

# Each format's shape, as OpenCV has it.
_SHAPES = {
    "bgr": "(height, width, 3)",
    "rgb": "(height, width, 3)",
    "bgrx": "(height, width, 4)",
    "rgbx": "(height, width, 4)",
    "nv12": "(height × 3/2, width), with both sides even",
    "i420": "(height × 3/2, width), with both sides even",
    "yuyv": "(height, width, 2), with an even width",
}
FORMATS = tuple(_SHAPES)
ROTATIONS = (0, 90, 180, 270)


class Channels(NamedTuple):
    """Where channels lie in a frame's memory, in bytes. See `Channels` in kernels/picture.h."""

    first: int  # from the frame's first byte
    across: int
    down: int
    between: int


class Layout(NamedTuple):
    """See `Picture` in kernels/picture.h."""

    width: int
    height: int
    yuv: bool
    full: Channels
    chroma: Channels = Channels(0, 0, 0, 0)
    shift: tuple[int, int] = (0, 0)

    def mirrored(self) -> Layout:
        def reversed_rows(channels: Channels, width: int) -> Channels:
            return channels._replace(first=channels.first + (width - 1) * channels.across, across=-channels.across)

        return self._replace(
            full=reversed_rows(self.full, self.width), chroma=reversed_rows(self.chroma, self.width >> self.shift[0])
        )

    def turned(self) -> Layout:
        """A quarter turn clockwise: the picture is transposed, and then mirrored."""
        full, chroma = (item._replace(across=item.down, down=item.across) for item in (self.full, self.chroma))
        return Layout(self.height, self.width, self.yuv, full, chroma, self.shift[::-1]).mirrored()


@dataclass(frozen=True, eq=False)
class Frame:
    """A picture in a camera's own pixel format, which can go wherever a picture goes.

    `data` is a `uint8` array in OpenCV's shape for its `format`, with any row pitch. It may be on the GPU, as anything
    with `__cuda_array_interface__`. It is not copied, so it must not change until the call that takes it returns.
    `rotate` is the clockwise turn that makes it upright, and `mirror` swaps left and right after that. Coordinates
    in results are those of the upright picture.
    """

    data: Any = field(repr=False)
    format: str = "bgr"
    rotate: int = 0
    mirror: bool = False
    layout: Layout = field(init=False, repr=False)
    memory: Any = field(init=False, repr=False)  # every byte from the first pixel to the last: NumPy's or CuPy's

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise InputError(f"expected one of the formats {', '.join(FORMATS)}, got {self.format!r}")
        if self.rotate not in ROTATIONS:
            raise InputError(f"expected to rotate by 0, 90, 180 or 270 degrees, got {self.rotate!r}")
        array, memory = _with_dense_rows(self.data, self.format)
        layout = _stored_layout(self.format, array.shape, array.strides[0])
        check_size(layout.width, layout.height, "the frame")
        for _ in range(int(self.rotate) // 90):
            layout = layout.turned()
        object.__setattr__(self, "layout", layout.mirrored() if self.mirror else layout)
        object.__setattr__(self, "memory", memory)

    def __reduce__(self) -> tuple[Any, ...]:
        return Frame, (self.data, self.format, self.rotate, self.mirror)

    @property
    def width(self) -> int:
        """Of the upright picture."""
        return self.layout.width

    @property
    def height(self) -> int:
        return self.layout.height

    @property
    def on_gpu(self) -> bool:
        return not isinstance(self.memory, np.ndarray)

    def brightness(self, rows: np.ndarray | int, columns: np.ndarray | int) -> np.ndarray:
        """The green or Y level of a few pixels of the upright picture. `rows` and `columns` broadcast together."""
        first, across, down, between = self.layout.full
        return self._bytes_at(first + (0 if self.layout.yuv else between) + rows * down + columns * across)

    def _bytes_at(self, offsets: Any) -> np.ndarray:
        if not self.on_gpu:
            return self.memory.take(offsets)
        import cupy

        return self.memory[cupy.asarray(offsets)].get()


FrameLike = Frame | ImageLike


def as_photo(picture: FrameLike) -> Frame:
    """A file, its bytes, an array or a `Frame`. A 2-D array is a grey photo."""
    if hasattr(picture, "__cuda_array_interface__"):
        return Frame(picture)
    return picture if isinstance(picture, Frame) else Frame(load_image(picture))


def as_camera_frame(picture: FrameLike) -> Frame:
    """As `as_photo`, but a 2-D array is refused: from a camera it is more likely NV12 than grey."""
    if isinstance(picture, np.ndarray) and picture.dtype == np.uint8:
        if picture.ndim == 2 or picture.shape[2:] in ((1,), (2,)):
            raise InputError(
                f"a camera frame of shape {picture.shape} is grey or YUV, and the attack check needs colour: "
                'name its format, as in edgefr.Frame(data, format="nv12")'
            )
        if picture.shape[2:] in ((3,), (4,)):
            return Frame(picture, "bgr" if picture.shape[2] == 3 else "bgrx")
    return as_photo(picture)


def _with_dense_rows(data: Any, format: str) -> tuple[Any, Any]:
    """`data` as an array whose rows are each contiguous and follow one another, and the memory that it spans."""
    xp: Any = np
    if hasattr(data, "__cuda_array_interface__"):
        import cupy

        xp, data = cupy, cupy.asarray(data)  # which waits for the stream that is still writing it, if it names one
    if not isinstance(data, xp.ndarray) or data.dtype != np.uint8 or not _fits(format, data.shape):
        got = f"{data.dtype} {data.shape}" if isinstance(data, xp.ndarray) else type(data).__name__
        raise InputError(f"expected a {format} frame to be a uint8 array of shape {_SHAPES[format]}, got {got}")
    if data.flags.c_contiguous:
        return data, data.reshape(-1)
    row = data[0]
    # Each row of an I420 array holds two rows of chroma, so with padding those are not evenly spaced.
    if not row.flags.c_contiguous or data.strides[0] < row.size or format == "i420":
        return _with_dense_rows(xp.ascontiguousarray(data), format)
    size = (len(data) - 1) * data.strides[0] + row.size
    return data, np.lib.stride_tricks.as_strided(data, (size,), (1,)) if xp is np else xp.ndarray(size, np.uint8, data.data)


def _fits(format: str, shape: tuple[int, ...]) -> bool:
    if format in ("nv12", "i420"):
        return len(shape) == 2 and shape[0] % 3 == 0 and shape[1] % 2 == 0
    if format == "yuyv":
        return shape[2:] == (2,) and shape[1] % 2 == 0
    return shape[2:] == (len(format),)


def _stored_layout(format: str, shape: tuple[int, ...], pitch: int) -> Layout:
    rows, width = shape[:2]
    if format == "yuyv":
        return Layout(width, rows, True, Channels(0, 2, pitch, 0), Channels(1, 4, pitch, 2), (1, 0))
    if format in ("nv12", "i420"):
        height = rows * 2 // 3
        if format == "nv12":
            chroma = Channels(height * pitch, 2, pitch, 1)
        else:
            chroma = Channels(height * width, 1, width // 2, height * width // 4)
        return Layout(width, height, True, Channels(0, 1, pitch, 0), chroma, (1, 1))
    blue_first = format.startswith("bgr")
    return Layout(width, rows, False, Channels(0 if blue_first else 2, len(format), pitch, 1 if blue_first else -1))
