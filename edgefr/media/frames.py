"""A camera's frame as it lies in memory. The kernels convert and turn only the pixels that they read."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple, get_args

import numpy as np

from edgefr.core.errors import InputError
from edgefr.core.settings import CameraSettings, PixelFormat, Rotation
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
_MOST_BYTES = 2**30  # from a frame's first pixel to its last, so that the kernels' offsets fit 32 bits
FORMATS, ROTATIONS = get_args(PixelFormat), get_args(Rotation)


class Window(NamedTuple):
    """The part of an upright frame that holds its picture, in pixels."""

    left: int
    top: int
    right: int
    bottom: int


class Channels(NamedTuple):
    """Where channels lie in a frame's memory, in bytes. See `Channels` in kernels/spans.h."""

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

    def brightness_offsets(self, rows: Any, columns: Any) -> Any:
        """Where some pixels' green or Y values lie. `rows` and `columns` broadcast together."""
        first, across, down, between = self.full
        return first + between + rows * down + columns * across

    def offsets(self, rows: Any, columns: Any) -> np.ndarray:
        """Where some pixels' three values lie, along a new last axis.

        The order is blue, green, red or U, Y, V, so that the middle one is always the nearest to brightness.
        """
        full, chroma = self.full, self.chroma
        own = full.first + rows * full.down + columns * full.across
        if not self.yuv:
            return np.add.outer(own, [0, full.between, 2 * full.between])
        u = chroma.first + (rows >> self.shift[1]) * chroma.down + (columns >> self.shift[0]) * chroma.across
        return np.stack([u, own, u + chroma.between], axis=-1)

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
        """The upright picture's width."""
        return self.layout.width

    @property
    def height(self) -> int:
        """The upright picture's height."""
        return self.layout.height

    @property
    def on_gpu(self) -> bool:
        """Whether its pixels are in GPU memory."""
        return not isinstance(self.memory, np.ndarray)

    def ready(self) -> Frame:
        """The same frame, once the caller's current CUDA stream has finished whatever it may be writing to it."""
        if self.on_gpu:
            import cupy

            cupy.cuda.get_current_stream().synchronize()
        return self

    def read(self, offsets: np.ndarray) -> np.ndarray:
        """The bytes at `offsets`, on the host. They are a few samples: nothing reads a whole frame this way."""
        if not self.on_gpu:
            return self.memory.take(offsets)
        import cupy

        return self.memory.take(cupy.asarray(offsets)).get()


FrameLike = Frame | ImageLike


def as_photo(picture: FrameLike) -> Frame:
    """A file, its bytes, an array or a `Frame`. A 2-D array is a grey photo."""
    if hasattr(picture, "__cuda_array_interface__"):
        return Frame(picture)
    return picture if isinstance(picture, Frame) else Frame(load_image(picture))


def decoded_frame(pixels: np.ndarray, camera: CameraSettings) -> Frame:
    """A camera's picture that was decoded from a file or a video. It is BGR, whatever the camera's own format."""
    return Frame(pixels, "bgr", camera.rotate, camera.mirror)


def as_camera_frame(picture: FrameLike, camera: CameraSettings) -> Frame:
    """A `Frame` as it is, and anything else as the `camera`'s settings describe it.

    A bare 2-D array is refused: from a camera it is more likely NV12 than grey.
    """
    if isinstance(picture, Frame):
        return picture
    shape: tuple[int, ...] | None = picture.shape if isinstance(picture, np.ndarray) else None
    if hasattr(picture, "__cuda_array_interface__"):
        shape = picture.__cuda_array_interface__["shape"]
    if shape is None:
        return decoded_frame(load_image(picture), camera)
    if camera.format == "bgr" and (len(shape) == 2 or shape[2:] in ((1,), (2,))):
        raise InputError(
            f"a camera frame of shape {shape} is grey or YUV, and the attack check needs colour: "
            'name its format, as in edgefr.Frame(data, format="nv12")'
        )
    format = "bgrx" if (camera.format, shape[2:]) == ("bgr", (4,)) else camera.format
    return Frame(picture, format, camera.rotate, camera.mirror)


def _with_dense_rows(data: Any, format: str) -> tuple[Any, Any]:
    """`data` as an array whose rows are each contiguous and follow one another, and the memory that it spans."""
    xp: Any = np
    if hasattr(data, "__cuda_array_interface__"):
        import cupy

        xp, data = cupy, cupy.asarray(data)  # which waits for the stream that is still writing it, if it names one
    if not isinstance(data, xp.ndarray) or data.dtype != np.uint8 or not _fits(format, data.shape):
        got = f"{data.dtype} {data.shape}" if isinstance(data, xp.ndarray) else type(data).__name__
        raise InputError(f"expected a {format.upper()} uint8 array of shape {_SHAPES[format]}, got {got}")
    if data.flags.c_contiguous:
        return data, data.reshape(-1)
    row = data[0]
    size = (len(data) - 1) * data.strides[0] + row.size
    # Each row of an I420 array holds two rows of chroma, so with padding those are not evenly spaced.
    if not row.flags.c_contiguous or data.strides[0] < row.size or format == "i420" or size > _MOST_BYTES:
        return _with_dense_rows(xp.ascontiguousarray(data), format)
    return data, np.lib.stride_tricks.as_strided(data, (size,), (1,)) if xp is np else xp.ndarray(
        size, np.uint8, data.data
    )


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
