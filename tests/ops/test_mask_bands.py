"""The masking, by FFT on the host and by the fused kernel on a GPU."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgefr import _native
from edgefr.core.bands import Bands
from edgefr.media.images import load_image
from edgefr.models.manifest import Crop, Input
from edgefr.ops.cuda import Cuda
from edgefr.ops.host import Host
from edgefr.ops.mask_bands import FilterBank
from edgefr.tools.demo import HOLDER, STRANGER
from edgefr.tools.doctor.references import grey_levels, masked_images


def faces(size):
    boxes = (load_image(HOLDER)[50:190, 155:295], load_image(STRANGER)[90:370, 125:405])
    return np.array([cv2.resize(box, (size, size), interpolation=cv2.INTER_AREA) for box in boxes])


def mask(device, images, width, norm, dtype=np.float32, colour="rgb"):
    spec = Input("x", colour, (127.5, 116.0, 104.0), (128.0, 57.0, 127.5), Crop("aligned", images.shape[1]))
    with device.current():
        bank = FilterBank(device, spec, np.dtype(dtype), len(images), Bands(width, norm))
        bank.out.array[...] = np.nan
        bank.mask(images)
        device.synchronize()
        return grey_levels(bank.out.array if device.xp is np else bank.out.array.get(), spec)


def error(device, images, width, norm, *more):
    wanted = np.concatenate([masked_images(image, width, norm) for image in images])
    return np.abs(mask(device, images, width, norm, *more) - wanted).max()


@pytest.mark.parametrize(("size", "width", "norm"), [(112, 8, "l2"), (112, 1, "l1"), (80, 2.5, "l2"), (75, 14, "l2")])
def test_the_host_agrees_with_a_float64_fft(size, width, norm):
    assert error(Host(), faces(size), width, norm) < 1e-3


def test_band_counts():
    assert [len(Bands(*bands).ranges(112)) - 1 for bands in [(8, "l2"), (1, "l2"), (8, "l1"), (500, "l2")]] == [
        10,
        80,
        14,
        1,
    ]


@given(st.integers(16, 128), st.floats(1, 200), st.sampled_from(["l1", "l2"]))
def test_the_bands_partition_the_spectrum_but_for_dc(size, width, norm):
    bands = Bands(width, norm)
    measures, (low, high) = bands.measures(size)[..., None], bands.ranges(size)[1:].T
    holders = ((measures > low) & (measures <= high)).sum(-1).ravel()
    assert holders[0] == 0 and set(holders[1:]) == {1}


@settings(max_examples=25)
@given(st.integers(16, 48), st.floats(1, 40), st.sampled_from(["l1", "l2"]), st.integers(0, 99))
def test_the_removed_bands_and_dc_sum_to_the_image(size, width, norm, seed):
    image = np.random.default_rng(seed).integers(0, 256, (size, size, 3), np.uint8)
    removed = (image - mask(Host(), image[None], width, norm)[1:]).sum(axis=0)
    assert np.abs(removed + image.mean(axis=(0, 1)) - image).max() < 0.01


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("size", "count", "width", "norm", "dtype", "colour"),
    [
        (112, 2, 8, "l2", np.float16, "rgb"),
        (112, 1, 1, "l2", np.float16, "rgb"),
        (112, 1, 14, "l1", np.float32, "bgr"),
        (112, 1, 100, "l2", np.float16, "rgb"),
        (80, 2, 6.5, "l1", np.float16, "bgr"),
    ],
)
def test_the_fused_kernel_agrees_with_a_float64_fft(size, count, width, norm, dtype, colour):
    assert error(Cuda(), faces(size)[:count], width, norm, dtype, colour) < 0.15


@pytest.mark.gpu
def test_the_fused_kernel_on_aligned_faces(real, data):
    crops = np.array([real.enroll(data / "clips" / f"{name}_reference.jpg").crop for name in ("0004", "0006")])
    assert error(Cuda(), crops, 8, "l2", np.float16) < 0.15


@pytest.mark.gpu
def test_the_fused_kernel_on_noise_which_fills_every_band():
    noise = np.random.default_rng(0).integers(0, 256, (1, 112, 112, 3), np.uint8)
    assert error(Cuda(), noise, 7, "l2") < 0.15


@pytest.mark.gpu
@pytest.mark.parametrize("size", [75, 224])
def test_other_sizes_go_through_cufft(size):
    assert error(Cuda(), faces(size), 8, "l2") < 0.01


def test_every_fused_size_fits_the_smallest_gpus_shared_memory():
    sizes = [size for size in range(16, 513) if _native.mask_covers(size)]
    assert {80, 112} <= set(sizes)
    assert max(map(_native.mask_shared_bytes, sizes)) <= 64 * 1024
