"""The AVX2 sampler against the portable one, which the GPU runs too."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgefr import _native
from edgefr.media.frames import FORMATS, ROTATIONS, Frame
from edgefr.models.manifest import Crop, Input
from edgefr.ops.crop import crop
from edgefr.ops.host import Host
from edgefr.ops.letterbox import letterbox
from edgefr.ops.scene import FACE, SCENE, View, set_picture, set_view

pytestmark = pytest.mark.skipif(not _native.vector_level, reason="needs AVX2")
SHAPES = {"nv12": (90, 76), "i420": (90, 76), "yuyv": (60, 76, 2)}


@settings(max_examples=200)
@given(
    st.sampled_from(FORMATS),
    st.sampled_from(ROTATIONS),
    st.booleans(),
    st.sampled_from([0.5, 1, 1.5, 2, 2.75, 4, 7.25]),  # binary fractions, so that both read the very same pixels
    st.sampled_from([2, 6]),
    st.sampled_from([((0, 0), 0), ((-3.125, 5.375), 0), ((1.125, -2.375), 90)]),
)
def test_both_samplers_agree(format, rotate, mirror, scale, taps, place):
    data = np.random.default_rng(0).integers(0, 256, SHAPES.get(format, (60, 76, len(format))), np.uint8)
    host, frame, spec = Host(), Frame(data, format, rotate, mirror), Input(None, "rgb", (1, 2, 3), (1, 1, 1))
    scene, face, pixels = host.buffer((), SCENE), host.buffer((), FACE), host.buffer((20, 20, 3), np.uint8)
    planes, tensor = host.buffer((1, 3, 44, 44), np.float32), host.buffer((1, 3, 20, 20), np.float32)
    set_picture(host, scene, frame)
    set_view(scene, View((44, 44), place[0], scale, (0, 0), 0, taps, place[1]))
    face.host["box"], face.host["count"] = (50, 40, 8 * scale, 8 * scale), 1
    cropped = Input(None, "rgb", (1, 2, 3), (1, 1, 1), Crop("context", 20, scale=2, antialias=taps > 2))
    results = []
    for wanted in (False, True):
        _native.sample_in_eights(wanted)
        letterbox(host, scene, spec, planes)()
        crop(host, scene, face, cropped, pixels, tensor)()
        results.append([buffer.host.astype(float) for buffer in (planes, pixels, tensor)])
    for portable, vectorised in zip(*results, strict=True):
        difference = np.abs(portable - vectorised)
        assert difference.max() <= 1.001 and np.mean(difference > 0.001) < 0.01  # a rounding may fall the other way
