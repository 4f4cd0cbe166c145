"""A large JPEG is decoded at a smaller scale only where that loses nothing of the face."""

import io

import numpy as np
import pytest
from PIL import Image

import edgefr
from edgefr.engine import photo_files
from edgefr.media.images import decode_image, decode_picture, load_image
from edgefr.tools.demo import HOLDER


def jpeg(pixels, **options):
    Image.fromarray(pixels[..., ::-1]).save(file := io.BytesIO(), "JPEG", quality=92, **options)
    return file.getvalue()


def photo(zoom):
    """The holder, enlarged, in a 12-megapixel picture."""
    canvas, portrait = Image.new("RGB", (4000, 3000), "grey"), Image.fromarray(load_image(HOLDER))
    canvas.paste(portrait.resize([round(zoom * side) for side in portrait.size]), (500, 300))
    return np.asarray(canvas)


@pytest.mark.parametrize(("zoom", "reductions"), [(9, [4]), (2, [4, 2])])
def test_the_scale_follows_the_face(embedded, monkeypatch, zoom, reductions):
    data, seen = jpeg(photo(zoom)), []

    def spy(*arguments, **options):
        seen.append((picture := decode_picture(*arguments, **options)).reduction)
        return picture

    monkeypatch.setattr(photo_files, "decode_picture", spy)
    crop, width = photo_files.aligned_face(embedded.pipeline, data, "it")
    face, whole = embedded.pipeline.main_face(full := decode_image(data, "it"), "it")
    assert seen == reductions and width == pytest.approx(face.box[2], rel=0.03)
    # The landmarks move a little with any change of the pixels, so the yardstick is the full picture, shifted.
    exact, reduced, shifted = embedded.pipeline.embed([whole, crop, embedded.pipeline.align(full[3:, 5:], "it")])[:, 0]
    assert 1 - exact @ reduced < 0.001 + 2 * (1 - exact @ shifted)


def test_a_picture_without_a_face_is_refused_at_full_size(embedded):
    with pytest.raises(edgefr.NoFaceError):
        embedded.enroll(jpeg(np.full((200, 2000, 3), 90, np.uint8)))


@pytest.mark.parametrize("progressive", [False, True])
def test_decoding_in_place_gives_the_same_pixels(progressive):
    data = jpeg(load_image(HOLDER)[:201, :333], progressive=progressive)
    picture = decode_picture(data, "it")
    assert picture.format == "rgbx" and np.array_equal(picture.pixels[..., 2::-1], decode_image(data, "it"))
    with pytest.raises(edgefr.InputError, match="truncated"):
        decode_picture(data[: len(data) // 2], "it")
