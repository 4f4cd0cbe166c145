"""The glance and its cells against OpenCV and NumPy, in every layout, on the host and on a GPU."""

import cv2
import numpy as np
import pytest

import edgefr
import toys
from edgefr.backends.choose import backend_problem
from edgefr.media.images import load_image
from edgefr.presence.glance import Glance
from edgefr.tools.demo import HOLDER

PICTURE = load_image(HOLDER)


def grey(shift=(0, 0), size=(160, 120)):
    move = np.float32([[1, 0, 4 * shift[0]], [0, 1, 4 * shift[1]]])
    moved = cv2.warpAffine(cv2.resize(PICTURE[..., 1], (640, 480)), move, (640, 480), borderMode=cv2.BORDER_REFLECT)
    return cv2.resize(moved, size, interpolation=cv2.INTER_AREA)


def detail_of(pixels):
    binomial, edges = np.array([1, 2, 1]) / 4, {"borderType": cv2.BORDER_REPLICATE}
    return cv2.sepFilter2D(pixels / 1, -1, binomial, binomial, **edges) - cv2.blur(pixels / 1, (5, 5), **edges)


def cell_means(values):
    return np.lib.stride_tricks.sliding_window_view(values, (8, 8))[::4, ::4].mean(axis=(2, 3))


@pytest.mark.parametrize("size", [(160, 120), (90, 160), (160, 35)])
def test_cells_are_means_of_the_detail(size):
    earlier, later = grey(size=size), grey((1, 2), size)
    glance = Glance(earlier, 1)
    assert np.allclose(glance.level, cell_means(earlier), atol=1e-3)
    assert np.allclose(glance.energy, cell_means(detail_of(earlier) ** 2), rtol=1e-3, atol=1e-3)
    moved = cv2.warpAffine(detail_of(later), np.float64([[1, 0, -1.25], [0, 1, 0.5]]), size)
    wanted = cell_means(detail_of(earlier) * moved) / np.sqrt(glance.energy * cell_means(moved**2) + 1e-6)
    found = glance.compare(Glance(later, 1), (1.25, -0.5)).correlation
    assert np.allclose(found[1:-1, 1:-1], wanted[1:-1, 1:-1], atol=2e-3)


@pytest.mark.parametrize("shift", [(0, 0), (0.25, 0), (-0.5, 0.75), (3.25, -2), (-4, 4)])
def test_a_shift_is_found_to_a_tenth_of_a_pixel_though_half_is_hidden_and_the_light_is_halved(shift):
    glance, later = Glance(grey(), 1), grey(shift) // 2
    later[:, 80:] = grey()[::-1, :80]
    assert glance.find_shift(Glance(later, 1), glance.energy > 1, (0, 0), 4) == pytest.approx(shift, abs=0.1)


def test_cells_enclose_a_face_unless_a_flat_picture_could_leave_them_still():
    speckled = Glance(np.random.default_rng(0).integers(0, 256, (120, 160), np.uint8), 1)
    row, column = np.mgrid[:29, :39]
    sides, above = (np.abs(np.abs(column - 19) - 12) < 4) & (np.abs(row - 14) < 10), row == 3
    assert speckled.enclosure(sides, 80 + 60j, (1, 0.5)) > 0.9
    assert speckled.enclosure(above, 80 + 60j, (1, 0.5)) < 0.01  # a hinge
    down, across = np.mgrid[:120, :160]
    rays = Glance(np.uint8(128 + 100 * np.sin(30 * np.arctan2(down - 130, across - 80))), 1)
    assert rays.enclosure(sides, 80 + 60j, (0, -1)) < 0.05  # a zoom


def test_no_shift_reads_outside_a_glance():
    glance = Glance(grey(), 1)
    for shift in ((500, 0), (0, -500), (-160.5, 119.5)):
        assert not glance.compare(glance, shift).energy.any()
        assert glance.find_shift(glance, glance.energy >= 0, shift, 2) == shift
    with pytest.raises(ValueError, match="finite"):
        glance.compare(glance, (np.nan, 0))


@pytest.mark.parametrize("size", [(640, 480), (1280, 720), (480, 640), (333, 250)])
@pytest.mark.parametrize("min_face", [0.2, 0.08])
def test_a_glance_is_the_frames_green_at_any_size_of_the_detectors_input(toy_pack, size, min_face):
    picture, settings = cv2.resize(PICTURE, size), edgefr.Settings(zone={"min_face": min_face})
    found = edgefr.Verifier("cpu", pack=toy_pack, settings=settings).analyze(picture).glance
    assert found.shape == tuple(160 * side // max(size) for side in size[::-1])
    wanted = cv2.resize(picture[..., 1], None, None, *[160 / max(size)] * 2, cv2.INTER_AREA)[: len(found)]
    assert np.abs(found.astype(int) - wanted).mean() < 2  # a large frame is read at only some of its pixels


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["tensorrt", "torch", "onnxruntime"])
def test_frames_in_gpu_memory_prove_presence_as_on_the_cpu(toy, toy_pack, backend, monkeypatch):
    if problem := backend_problem("cuda", backend):
        pytest.skip(problem)
    import cupy

    monkeypatch.setattr("edgefr.engine.self_check.sample_frame", toys.frame)
    verifier = edgefr.Verifier("cuda", pack=toy_pack, backend=backend)
    glance = verifier.analyze(cupy.asarray(toys.frame())).glance
    assert np.abs(glance.astype(int) - toy.analyze(toys.frame()).glance).max() <= 1
    empty = toys.frames(5, centres=[])
    for clip, outcome, presence in (
        (toys.frames(5), "accept", "movement"),
        (empty + toys.frames(5), "accept", "scene"),
        (empty + toys.frames(5, room=1), "refer", None),
    ):
        frames = [(cupy.asarray(picture), index / 30) for index, picture in enumerate(clip)]
        with verifier.transaction(toys.frame(), explain="never") as transaction:
            for frame, seconds in frames:
                transaction.push(frame, seconds, recorded=True)
        assert (transaction.decision.outcome, transaction.decision.presence) == (outcome, presence)
