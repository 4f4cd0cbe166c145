"""The one place where pictures are decoded, as a rule into a contiguous BGR `uint8` array."""

from __future__ import annotations

import io
import math
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from edgefr.core.errors import InputError
from edgefr.core.files import PathLike, read_file

ImageLike = np.ndarray | bytes | bytearray | memoryview | PathLike

MAX_PIXELS = 120_000_000
MAX_BYTES = 256 * 2**20
MIN_SIDE = 16
SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .tif .tiff .bmp .jp2 .j2k .j2c .jpx .ppm .pgm .pnm .gif .avif .heic .heif".split()  # noqa: SIM905
)
# Pillow's other readers include ones that start outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "JPEG2000", "PPM", "GIF", "AVIF")
# By EXIF's number. `exif_transpose` also rewrites the tags, and fails on odd ones.
_ORIENTATIONS = dict(
    enumerate(
        ("FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90"), 2
    )
)
_STRIP_PIXELS = 2**17
_OTHER_KINDS = {  # that people bring in place of a photo, by their first bytes
    rb"%PDF": "a PDF, not an image: export its page as JPEG or PNG",
    rb"....ftyp|RIFF....AVI |\x1a\x45\xdf\xa3": "a video, not an image: give one frame of it",
    rb"data:image/|/9j/|iVBORw": "base64 text, not an image: decode it first",
}
_HEIC = re.compile(rb"....ftyp(hei|hev|m[is]f1(....){1,8}?he[iv])", re.DOTALL)  # as its main brand, or a further one
# Data group 2, or a layer from inside it down to the bare face record: a tag, its length, and the tag that comes next.
_LENGTH = rb"(?:[\x00-\x80]|\x81.|\x82..|\x83...|\x84....)"
_FACE_RECORD = re.compile(
    rb"FAC\x00|\x75%b\x7f\x61|\x7f\x61%b\x02|\x7f\x60%b\xa1|\x5f\x2e%bFAC|\x7f\x2e%b\xa1|\xa1%b\x65|\x65%b\xa0"
    % ((_LENGTH,) * 7),
    re.DOTALL,
)
# The most that a decoder takes, in bytes: for its code and threads, and for each pixel (JPEG 2000 takes the most).
_DECODER_BYTES, _DECODER_BYTES_PER_PIXEL = 128 * 2**20, 24


def name_of(image: object) -> str:
    """What an error message calls `image`."""
    return os.fspath(image) if isinstance(image, str | os.PathLike) else "the image"


def has_image_suffix(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def is_image_file(path: Path) -> bool:
    """By its name, or else by its first bytes. A raw MJPEG stream starts as a JPEG does, and is a video."""
    if not os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises on a long name)
        return False
    if path.suffix.lower() in SUFFIXES:
        return True
    try:
        with path.open("rb") as file:
            start = file.read(64)
        if _HEIC.match(start) or _FACE_RECORD.match(start):
            return True
        with Image.open(path, formats=_FORMATS):
            return path.suffix.lower() not in (".mjpg", ".mjpeg")
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def load_image(image: ImageLike) -> np.ndarray:
    if isinstance(image, np.ndarray):
        return _checked(image)
    if isinstance(image, str | os.PathLike):
        return decode_image(read_file(image, MAX_BYTES), name_of(image))
    if isinstance(image, bytes | bytearray | memoryview):
        return decode_image(bytes(image), name_of(image))
    raise InputError(f"expected a path, encoded bytes or a BGR uint8 array, got {type(image).__name__}")


class Decoded(NamedTuple):
    pixels: np.ndarray
    format: str = "bgr"  # as `Frame` names it
    reduction: int = 1  # the file's pixels along a side, for each of these


def decode_image(data: bytes, name: str, max_pixels: int = MAX_PIXELS) -> np.ndarray:
    return decode_picture(data, name, max_pixels, any_format=False).pixels


def decode_picture(
    data: bytes, name: str, max_pixels: int = MAX_PIXELS, least_side: float = math.inf, any_format: bool = True
) -> Decoded:
    """A JPEG is decoded at a half, a quarter or an eighth of its size, if its long side stays at least `least_side`.

    With `any_format` it stays in the decoder's own layout, which saves two fifths of the time.
    """
    if not data:
        raise InputError(f"{name} is empty")
    if _FACE_RECORD.match(data):
        from edgefr.media.passport import portrait

        data, name = portrait(data, name), f"the portrait in {name}"
    pixels = max_pixels // 3 if data[8:12] == b"WEBP" else 0  # WebP takes 8 bytes a pixel before it tells its size
    try:
        with _open(data) as picture:
            pixels = picture.width * picture.height
            check_size(picture.width, picture.height, name, max_pixels)
            reduction, in_place = 1, None
            if picture.format in ("JPEG", "MPO") and picture.mode == "RGB":
                reduction = _reduce(picture, least_side)
                in_place = _load_into_array(picture) if any_format else None
            picture.load()  # which turns a TIFF by itself
            if turn := _ORIENTATIONS.get(picture.getexif().get(ExifTags.Base.Orientation, 1)):
                upright = picture.transpose(Image.Transpose[turn])
                picture.close()
                return Decoded(_pixels(upright), "bgr", reduction)
            return (
                Decoded(_pixels(picture), "bgr", reduction)
                if in_place is None
                else Decoded(in_place, "rgbx", reduction)
            )
    except InputError:
        raise
    except UnidentifiedImageError:
        if kind := next((kind for start, kind in _OTHER_KINDS.items() if re.match(start, data, re.DOTALL)), None):
            raise InputError(f"{name} is {kind}") from None
        check_memory(pixels, name)
        raise InputError(f"{name} is not an image in a supported format ({', '.join(_FORMATS)}, HEIC)") from None
    except Image.DecompressionBombError:
        raise InputError(f"{name} declares more than the limit of {max_pixels:,} pixels") from None
    except MemoryError:
        raise InputError(f"there is not enough memory to decode {name}") from None
    except Exception as error:  # each of Pillow's readers has its own errors
        check_memory(pixels, name)
        raise InputError(f"{name} is damaged or truncated: {' '.join(str(error).split())}") from error


def _reduce(jpeg: Image.Image, least_side: float) -> int:
    width, height = jpeg.size
    for factor in (8, 4, 2):
        if max(width, height) >= factor * least_side and min(width, height) >= factor * MIN_SIDE:
            jpeg.draft(None, (width // factor, height // factor))
            break
    return round(width / jpeg.width)


def _load_into_array(picture: Image.Image) -> np.ndarray | None:
    """Pillow holds RGB as four bytes a pixel, and decodes into memory that a picture already has."""
    pixels = np.empty((picture.height, picture.width, 4), np.uint8)
    picture.im = memory = Image.frombuffer("RGBX", picture.size, pixels, "raw", "RGBX", 0, 1).im
    picture.load()
    return pixels if picture.im is memory else None


def _open(data: bytes) -> Image.Image:
    """Reads a picture's header, and leaves its pixels for `load`."""
    if _HEIC.match(data):
        from pillow_heif import HeifImageFile

        try:
            return HeifImageFile(io.BytesIO(data))  # which turns the picture by itself, and resets its EXIF orientation
        except SyntaxError as error:
            raise ValueError(f"its HEIC header cannot be read: {error}") from error
    return Image.open(io.BytesIO(data), formats=_FORMATS)


def check_memory(pixels: int, name: str) -> None:
    """Raises if memory is too short to decode so many pixels, which most decoders report as a broken file."""
    try:
        np.empty(_DECODER_BYTES + pixels * _DECODER_BYTES_PER_PIXEL, np.uint8)  # reserved, and never touched
    except MemoryError:
        raise InputError(f"there is not enough memory to decode {name}") from None


def encode_image(pixels: np.ndarray, format: str = "PNG") -> bytes:
    output = io.BytesIO()
    Image.fromarray(pixels[..., ::-1]).save(output, format, quality=95)
    return output.getvalue()


def check_size(width: int, height: int, name: str, max_pixels: int = MAX_PIXELS) -> None:
    if width * height > max_pixels:
        raise InputError(f"{name} is {width}×{height}, over the limit of {max_pixels:,} pixels")
    if min(width, height) < MIN_SIDE:
        raise InputError(f"{name} is {width}×{height}, too small for a face: each side needs {MIN_SIDE} pixels")


def _pixels(picture: Image.Image) -> np.ndarray:
    """A large picture goes in strips, which stay in the cache and need no third copy of it."""
    (width, height), rows = picture.size, max(1, _STRIP_PIXELS // picture.width)
    if 4 * rows >= height:
        return np.frombuffer(_to_rgb(picture).tobytes("raw", "BGR"), np.uint8).reshape(height, width, 3)
    pixels = np.empty((height, width, 3), np.uint8)
    for top in range(0, height, rows):
        pixels[top : top + rows] = _pixels(picture.crop((0, top, width, min(top + rows, height))))
    return pixels


def _to_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode == "F":
        raise ValueError("its pixels are floating-point, and 8 or 16 bits are expected")
    if picture.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.has_transparency_data:  # as a viewer shows it, without what the transparency hides
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _checked(array: np.ndarray) -> np.ndarray:
    if array.dtype != np.uint8 or array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"expected a BGR uint8 array of shape (height, width, 3), got {array.dtype} {array.shape}")
    check_size(array.shape[1], array.shape[0], "the image")
    planes = np.atleast_3d(array)[..., :3]  # a camera's fourth channel is padding
    return np.ascontiguousarray(planes if planes.shape[2] == 3 else planes.repeat(3, axis=2))
