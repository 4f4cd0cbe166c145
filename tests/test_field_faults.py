"""What people bring, through the library, the command line and the service, with real networks."""

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

import edgefr
import toys
from edgefr.media.images import encode_image, load_image
from edgefr.tools.demo import HOLDER, STRANGER
from serving import serving

PHOTO = np.array(load_image(HOLDER)[:300, 80:380])
PICTURE = Image.fromarray(PHOTO[..., ::-1])
REFERENCE = encode_image(PHOTO)


class Refused(Exception):
    pass


class Library:
    def __init__(self, verifier):
        self.verifier = verifier

    def compare(self, first, second):
        try:
            return self.verifier.compare(first, second).score
        except edgefr.InputError as error:
            raise Refused(error) from None

    def verify(self, reference, frames):
        return self.verifier.verify(reference, frames).outcome


class Command:
    def __init__(self, cli, folder):
        self.cli, self.folder = cli, folder / "Zoë 顔 фото"
        self.folder.mkdir()

    def run(self, *words):
        status, out, err = self.cli(*words, "--pack", "embedded", "--json")
        if status == 2:
            assert err.count("\n") == 1 and "顔" in err
            raise Refused(err)
        return out

    def saved(self, name, data):
        (self.folder / name).write_bytes(data)
        return self.folder / name

    def compare(self, first, second):
        return self.run("compare", self.saved("a b.JPG", first), self.saved("é.Jpeg", second))["score"]

    def verify(self, reference, frames):
        for name in ("Thumbs.db", ".DS_Store", "._1.BMP"):
            self.saved(name, b"x")
        for number, frame in enumerate(frames, 1):
            self.saved(f"{number}.BMP", encode_image(frame, "BMP"))
        return self.run("verify", self.saved("reference", reference), self.folder)["outcome"]


class Service:
    def __init__(self, client):
        self.client = client

    def compare(self, first, second):
        answer = self.client("POST", "/v1/compare", files={"reference": ("Zoë 顔.JPG", first), "probe": second})
        if answer.status_code == 422:
            raise Refused(answer.json()["detail"])
        return answer.json()["score"]

    def verify(self, reference, frames):
        return self.client.verify(load_image(reference), frames)["outcome"]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with serving("embedded", tmp_path_factory.mktemp("log")) as client:
        yield client


@pytest.fixture(params=["library", "standard", "command", "service"])
def way(request):
    get = request.getfixturevalue
    return {
        "library": lambda: Library(get("embedded")),
        "standard": lambda: Library(get("real")),
        "command": lambda: Command(get("cli"), get("tmp_path")),
        "service": lambda: Service(get("client")),
    }[request.param]()


def saved(picture, kind, **options):
    picture.save(output := io.BytesIO(), kind, **options)
    return output.getvalue()


def test_the_same_pixels_give_the_same_score(way, embedded):
    verifier, other = getattr(way, "verifier", embedded), load_image(STRANGER)
    view = np.repeat(other, 2, axis=1)[:, ::2]
    assert way.compare(REFERENCE, STRANGER.read_bytes()) == verifier.compare(PHOTO, view).score
    assert way.compare(STRANGER.read_bytes(), REFERENCE) == verifier.compare(PHOTO, STRANGER).score


def test_phone_photos_in_every_orientation(way):
    turns = ("FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_90", "TRANSVERSE", "ROTATE_270")
    for orientation, turn in enumerate(turns, 2):
        (exif := Image.Exif())[0x0112] = orientation
        assert way.compare(REFERENCE, saved(PICTURE.transpose(Image.Transpose[turn]), "PNG", exif=exif)) > 0.99999


def test_a_scan_that_lies_on_its_side_or_its_head(way):
    for degrees in (90, 180, 270):
        assert way.compare(REFERENCE, saved(PICTURE.rotate(degrees), "PNG")) > 0.99999


def test_every_format(way):
    grey = PICTURE.convert("L")
    for kind in (("RGBA", "PNG"), ("RGB", "TIFF"), ("RGB", "BMP"), ("RGB", "JPEG2000")):
        assert way.compare(REFERENCE, saved(PICTURE.convert(kind[0]), kind[1], no_jp2=True)) > 0.99999
    for mode, kind in (("CMYK", "JPEG"), ("RGB", "JPEG"), ("RGB", "WEBP"), ("RGB", "AVIF")):
        assert way.compare(REFERENCE, saved(PICTURE.convert(mode), kind, quality=95, progressive=True)) > 0.97
    assert way.compare(REFERENCE, saved(PICTURE.quantize(), "PNG")) > 0.9
    assert way.compare(saved(grey, "PNG"), saved(Image.fromarray(np.asarray(grey) * np.uint16(257)), "PNG")) > 0.99999


def test_photos_at_any_framing(way, embedded):
    tight = load_image(HOLDER)[70:175, 175:275]
    distant = np.pad(PHOTO, ((1500, 400), (200, 2500), (0, 0)), constant_values=200)
    for picture in (embedded.enroll(PHOTO).crop, tight, distant):
        assert way.compare(REFERENCE, encode_image(picture, "JPEG")) > 0.8


@pytest.fixture(scope="module")
def giant():
    """A face that fills 8,000 pixels, under stripes that a careless shrinking would alias."""
    picture = cv2.resize(load_image(HOLDER)[60:185, 175:275], (6400, 8000), interpolation=cv2.INTER_LINEAR)
    picture[::2] = cv2.subtract(picture[::2], (40,) * 4)
    picture[1::2] = cv2.add(picture[1::2], (40,) * 4)
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 75])[1].tobytes()


def test_a_face_that_fills_a_giant_photo(way, giant):
    assert way.compare(REFERENCE, giant) > 0.8


def test_a_passport_page_with_a_ghost_portrait_and_a_photo_of_two(way):
    page = np.full((700, 1000, 3), 225, np.uint8)
    page[150:550, 30:370] = cv2.resize(load_image(HOLDER)[20:240, 130:320], (340, 400))
    page[250:470, 420:610] = cv2.resize(load_image(STRANGER)[20:460, 70:450], (190, 220))
    assert way.compare(REFERENCE, encode_image(page)) > 0.8
    with pytest.raises(Refused, match="several faces"):
        way.compare(REFERENCE, encode_image(np.hstack([PHOTO] * 2)))


def test_what_is_no_photo_of_a_face_gets_its_cause_and_never_a_score(way):
    header = b"IHDR" + struct.pack(">II", 90_000, 90_000) + REFERENCE[24:29]
    for content, cause in (
        (b"", "empty"),
        (saved(PICTURE, "JPEG")[:3000], "truncated"),
        (saved(Image.new("L", (1, 5000)), "PNG"), "1×5000"),
        (REFERENCE[:12] + header + struct.pack(">I", zlib.crc32(header)) + REFERENCE[33:], "limit"),
        (b"\0\0\0\x18ftypheic" + bytes(99), "HEIC"),
        (saved(PICTURE, "PDF"), "PDF"),
        (saved(PICTURE.convert("F"), "TIFF"), "floating-point"),
        (encode_image(np.zeros_like(PHOTO)), "no face"),
        (encode_image(np.random.default_rng(0).integers(0, 256, PHOTO.shape, np.uint8)), "no face"),
    ):
        with pytest.raises(Refused, match=cause):
            way.compare(content, content)


def test_a_reference_of_another_embedder_is_refused(way, toy):
    with pytest.raises(Refused, match="another embedder"):
        way.compare(toy.enroll(toys.frame()).to_bytes(), REFERENCE)


def test_transactions(way, clip):
    other = load_image(STRANGER)[:480, 150:406]  # as near as the holder
    beside = [np.hstack([frame[:, 100:484], other]) for frame in clip[:14]]
    assert way.verify(REFERENCE, clip[:14]) == "accept"
    assert way.verify(REFERENCE, beside) == "retry"
    assert way.verify(REFERENCE, [cv2.GaussianBlur(frame, (0, 0), 3.5) for frame in clip[:14]]) == "retry"
    sizes = [
        cv2.resize(frame, None, fx=1 + index % 3 / 2, fy=1 + index % 3 / 2) for index, frame in enumerate(clip[:14])
    ]
    assert way.verify(REFERENCE, sizes) == "accept"
