"""Each kernel against its plain definition, and each backend against another, with their latencies."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from edgefr.backends.choose import open_backend
from edgefr.core.bands import Bands
from edgefr.core.errors import EdgefrError
from edgefr.core.results import Result
from edgefr.engine.pipeline import Pipeline
from edgefr.engine.self_check import TOLERANCE, differences, sample_frame
from edgefr.media.frames import Frame
from edgefr.models.manifest import Crop, Input
from edgefr.models.pack import Pack
from edgefr.ops.choose_face import ChooseFace
from edgefr.ops.crop import crop
from edgefr.ops.device import Buffer, Device, Work
from edgefr.ops.glance import glance
from edgefr.ops.letterbox import letterbox
from edgefr.ops.mask_bands import FilterBank
from edgefr.ops.scene import FACE, SCENE, View, set_picture, set_view
from edgefr.ops.white_balance import white_balance
from edgefr.tools.doctor import references

_REPEATS = 15
_SPEC = Input(None, "rgb", (127.5,) * 3, (128,) * 3, Crop("aligned", 112, antialias=False))


@dataclass(frozen=True)
class Check(Result):
    name: str
    passed: bool
    difference: dict[str, float] | None = None  # from its reference
    milliseconds: float | None = None
    error: str | None = None


class _KernelRun(NamedTuple):
    name: str
    milliseconds: float
    found: np.ndarray
    expected: np.ndarray
    tolerance: float  # in grey levels, pixels or gain


def _milliseconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(_REPEATS):
        start = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def _run_kernels(device: Device) -> Iterator[_KernelRun]:
    """In a frame's order, so that each has what the ones before it left."""

    def timed(work: Work) -> float:
        return _milliseconds(lambda: (work(), device.synchronize()))  # type: ignore[func-returns-value]

    def on_host(buffer: Buffer) -> np.ndarray:
        if buffer.dtype.names:
            device.download(buffer)
            device.synchronize()
            return buffer.host
        return np.array(buffer.array if device.xp is np else buffer.array.get(), float)

    picture = sample_frame()
    scene, face = (device.buffer((), layout, mirrored=True) for layout in (SCENE, FACE))
    set_picture(device, scene, frame := Frame(picture))
    set_view(scene, View((320, 256), origin=(0, 0), scale=2, anchor=(0, 0), large=0.6, taps=2))
    device.upload(scene)

    planes = device.buffer((1, 3, 256, 320), np.float32)
    spent = timed(letterbox(device, scene, _SPEC, planes))
    found = references.grey_levels(on_host(planes), _SPEC)[0, : frame.height // 2]
    yield _KernelRun("letterbox", spent, found, references.halved(picture), 0.01)

    small = device.buffer((128, 160), np.uint8)
    spent = timed(glance(device, planes, _SPEC, small))
    yield _KernelRun("glance", spent, on_host(small)[:120], references.halved(references.halved(picture))[..., 1], 0.6)

    # Two equal cells of stride 8, at columns 21 and 22 of row 7, whose mean is the face.
    choose, offsets = (
        ChooseFace(device, scene, face, 320, 256, 0.7),
        [-1.1, -0.7, 1.7, -0.6, 0.3, 0.9, -1, 1.9, 1.5, 2.1],
    )
    cells = np.zeros(choose.cells.shape, np.float32)
    cells[0, [301, 302]] = [0.9, 0.9, 0.5, 0.5, 2, 2.2, *offsets]
    choose.cells.array[...] = device.xp.asarray(cells)
    spent, landmarks = timed(choose.enqueue), 2 * (8 * (np.reshape(offsets, (5, 2)) + np.array([21.5, 7])) + 0.5)
    yield _KernelRun("choose_face", spent, on_host(face)["landmarks"].reshape(5, 2), landmarks, 0.01)

    spent = timed(white_balance(device, scene))
    yield _KernelRun(
        "white_balance", spent, on_host(scene)["gains"], references.white_balance_gains(picture[5::10, 5::10]), 0.001
    )

    pixels, tensor = device.buffer((112, 112, 3), np.uint8), device.buffer((1, 3, 112, 112), np.float32)
    spent = timed(crop(device, scene, face, _SPEC, pixels, tensor))
    yield _KernelRun("crop", spent, on_host(pixels), references.aligned(picture, landmarks - 0.5), 0.6)

    pair = np.array([picture[60:172, 298:410], picture[70:182, 290:402]])
    bank = FilterBank(device, _SPEC, np.dtype(np.float32 if device.xp is np else np.float16), 2, Bands())
    bank.mask(pair)
    spent, masked = timed(bank.enqueue), np.concatenate([references.masked_images(image, 8, "l2") for image in pair])
    yield _KernelRun("mask_bands", spent, references.grey_levels(on_host(bank.out), _SPEC), masked, 0.15)


def check_kernels(place: str, open_device: Callable[[], Device]) -> Iterator[Check]:
    try:
        device = open_device()
        with device.current():
            runs = list(_run_kernels(device))
    except Exception as error:  # CuPy's, from compiling or launching
        yield Check(f"kernels ({place})", False, error=" ".join(str(error).split()))
        return
    for run in runs:
        difference = float(np.nan_to_num(np.abs(run.found - run.expected), nan=1e9).max())
        yield Check(
            f"kernel {run.name} ({place})", difference <= run.tolerance, {"largest": difference}, run.milliseconds
        )


def check_backends(pack: Pack, backends: list[tuple[str, str]]) -> Iterator[Check]:
    """Holds each to the `numpy` backend, which is ONNX's own reference operators. The time is for one 640×480 frame."""
    trusted, frame = Pipeline(pack, open_backend("cpu", "numpy")), sample_frame()
    for place, name in backends:
        title = f"backend {name} ({place})"
        try:
            pipeline = Pipeline(pack, open_backend(place, name))
            found = differences(pipeline, trusted)
            milliseconds = _milliseconds(partial(pipeline.analyze, frame))
        except EdgefrError as error:
            yield Check(title, False, error=str(error))
            continue
        yield Check(title, all(found[key] <= TOLERANCE[key] for key in found), found, milliseconds)
