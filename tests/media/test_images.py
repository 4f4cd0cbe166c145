import base64
import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from edgefr import InputError
from edgefr.media.images import is_image_file, load_image
from edgefr.tools.demo import HOLDER

PLAIN = np.array(load_image(HOLDER)[40:200, 160:290])
PICTURE = Image.fromarray(PLAIN[..., ::-1])


def encoded(picture, kind, **options):
    output = io.BytesIO()
    picture.save(output, kind, **options)
    return output.getvalue()


def heic(picture, **options):
    output = io.BytesIO()
    pillow_heif.from_pillow(picture).save(output, chroma=444, **options)  # which writes EXIF's turn as a phone does
    return output.getvalue()


def heic_declaring(side):
    data = bytearray(heic(PICTURE))
    struct.pack_into(">II", data, data.index(b"ispe") + 8, side, side)
    return bytes(data)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP", "HEIC"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientations(kind, orientation):
    turn = Image.Transpose
    undo = [None, turn.FLIP_LEFT_RIGHT, turn.ROTATE_180, turn.FLIP_TOP_BOTTOM]
    undo += [turn.TRANSPOSE, turn.ROTATE_90, turn.TRANSVERSE, turn.ROTATE_270]
    stored = PICTURE if orientation == 1 else PICTURE.transpose(undo[orientation - 1])
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {} if kind == "TIFF" else {"quality": 98}
    data = (
        heic(stored, exif=exif.tobytes(), **options) if kind == "HEIC" else encoded(stored, kind, exif=exif, **options)
    )
    assert np.abs(load_image(data) - PLAIN.astype(int)).mean() < 2.5


def test_heic_is_known_by_its_contents(tmp_path):
    data = heic(PICTURE, quality=98)
    for content in (data, data[:8] + b"mif1" + data[12:]):
        (tmp_path / "upload").write_bytes(content)
        assert is_image_file(tmp_path / "upload")
        assert np.abs(load_image(tmp_path / "upload") - PLAIN.astype(int)).mean() < 2.5


@pytest.mark.parametrize(
    ("mode", "kind", "options", "tolerance"),
    [
        ("RGBA", "PNG", {}, 0),
        ("RGB", "BMP", {}, 0),
        ("RGB", "TIFF", {}, 0),
        ("RGB", "WEBP", {"lossless": True}, 0),
        ("RGB", "JPEG2000", {}, 0),
        ("RGB", "JPEG2000", {"no_jp2": True}, 0),
        ("RGB", "JPEG", {"progressive": True, "quality": 98}, 2),
        ("CMYK", "JPEG", {"quality": 98}, 2),
        ("RGB", "AVIF", {"quality": 100, "subsampling": "4:4:4"}, 2),
        ("P", "PNG", {}, 16),
    ],
)
def test_formats(mode, kind, options, tolerance):
    assert np.abs(load_image(encoded(PICTURE.convert(mode), kind, **options)) - PLAIN.astype(int)).mean() <= tolerance


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "JPEG2000", "PPM"])
def test_sixteen_bit_grey(kind):
    grey = PLAIN[..., 1]
    assert np.array_equal(load_image(encoded(Image.fromarray(grey * np.uint16(257)), kind)), load_image(grey))


def test_an_odd_tag_beside_the_orientation_does_no_harm():
    tags = struct.pack("<HHII", 0x0112, 3, 1, 3) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")  # a resolution as text
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    assert np.array_equal(load_image(encoded(PICTURE.rotate(180), "PNG", exif=exif)), PLAIN)


def test_a_large_picture_is_converted_in_strips_with_no_seam():
    large = np.tile(PLAIN, (11, 13, 1))
    assert np.array_equal(load_image(encoded(Image.fromarray(large[..., ::-1]), "BMP")), large)


def test_paths_bytes_and_views_agree(tmp_path):
    path = tmp_path / "Zoë 顔.PNG"
    PICTURE.save(path)
    view = np.repeat(PLAIN, 2, axis=1)[:, ::2]
    for form in (path, str(path), path.read_bytes(), view, np.dstack([PLAIN, PLAIN[..., 0]])):
        loaded = load_image(form)
        assert loaded.flags.c_contiguous and np.array_equal(loaded, PLAIN)


def declaring(side):
    data = encoded(PICTURE, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"hello", "not an image"),
        (b"%PDF-1.7", "PDF"),
        (b"\0\0\0\x18ftypmp42" + bytes(99), "video"),
        (base64.b64encode(encoded(PICTURE, "JPEG")), "base64"),
        (b"\0\0\0\x18ftypheic" + bytes(99), "damaged.*HEIC"),
        (heic(PICTURE)[:-500], "truncated"),
        (heic_declaring(12_000), "limit"),
        (encoded(PICTURE, "JPEG")[:2000], "truncated"),
        (encoded(Image.new("L", (1, 5000)), "PNG"), "1×5000"),
        (declaring(12_000), "limit"),
        (declaring(90_000), "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named_with_their_cause(tmp_path, content, cause):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(InputError, match=rf"bad\.jpg.*{cause}"):
        load_image(tmp_path / "bad.jpg")


@pytest.mark.parametrize(
    "bad", [PLAIN / 255, PLAIN.astype(np.float32), PLAIN.transpose(2, 0, 1), PLAIN[None], None, [1]]
)
def test_bad_arrays_say_what_is_expected(bad):
    with pytest.raises(InputError, match=r"expected.*uint8"):
        load_image(bad)
