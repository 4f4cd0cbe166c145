"""Each kernel and each backend against the CPU, with its latency."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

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
from edgefr.ops.device import Buffer, Device, Host, Work
from edgefr.ops.letterbox import letterbox
from edgefr.ops.mask_bands import FilterBank
from edgefr.ops.scene import FACE, SCENE, View, set_picture, set_view

_REPEATS = 15
_KERNEL_LIMITS = {"letterbox": 0.01, "choose_face": 0.01, "crop": 1, "mask_bands": 0.15}  # grey levels, or pixels


@dataclass(frozen=True)
class Check(Result):
    name: str
    passed: bool
    difference: dict[str, float] | None = None  # from the CPU's result; None for that result itself
    milliseconds: float | None = None
    error: str | None = None


def _milliseconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(_REPEATS):
        start = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def _kernels(device: Device) -> Iterator[tuple[str, np.ndarray, float]]:
    """Each kernel's name, its result on fixed inputs, and its time with the wait for it."""
    frame, spec = sample_frame(), Input(None, "rgb", (127.5,) * 3, (128,) * 3, Crop("aligned", 112))

    def ran(work: Work, result: Buffer) -> tuple[Any, float]:
        def waited() -> None:
            work()
            device.synchronize()

        milliseconds = _milliseconds(waited)
        if result.dtype.names:
            device.download(result)
            device.synchronize()
            return result.host["landmarks"].astype(float), milliseconds
        return np.array(result.array if device.xp is np else result.array.get(), float), milliseconds

    scene, face = (device.buffer((), layout, True) for layout in (SCENE, FACE))
    set_picture(device, scene, Frame(frame))
    set_view(scene, View((320, 256), origin=(0, 0), scale=2, anchor=(0, 0), large=0.6, taps=2))
    device.upload(scene)
    planes = device.buffer((1, 3, 256, 320), np.float32)
    values, milliseconds = ran(letterbox(device, scene, spec, planes), planes)
    yield "letterbox", 128 * values, milliseconds

    choose = ChooseFace(device, scene, face, 320, 256, 0.7)
    cells = np.zeros(choose.cells.shape, np.float32)
    cells[0, [301, 302]] = [0.9, 0.9, 0.5, 0.5, 2, 2.2, -1.1, -0.7, 1.7, -0.6, 0.3, 0.9, -1, 1.9, 1.5, 2.1]
    choose.cells.array[...] = device.xp.asarray(cells)
    yield "choose_face", *ran(choose.enqueue, face)

    pixels, tensor = device.buffer((112, 112, 3), np.uint8), device.buffer((1, 3, 112, 112), np.float32)
    yield "crop", *ran(crop(device, scene, face, spec, pixels, tensor), pixels)

    bank = FilterBank(device, spec, np.dtype(np.float32 if device.xp is np else np.float16), 2, Bands())
    bank.mask(np.array([frame[60:172, 298:410], frame[70:182, 290:402]]))
    values, milliseconds = ran(bank.enqueue, bank.out)
    yield "mask_bands", 128 * values, milliseconds


def check_kernels(gpu: Callable[[], Device] | None) -> Iterator[Check]:
    trusted = {}
    for name, values, milliseconds in _kernels(Host()):
        trusted[name] = values
        yield Check(f"kernel {name} (cpu)", bool(np.isfinite(trusted[name]).all()), None, milliseconds)
    if gpu is None:
        return
    try:
        device = gpu()
        with device.current():
            results = list(_kernels(device))
    except Exception as error:  # CuPy's, from compiling or launching
        yield Check("kernels (cuda)", False, error=" ".join(str(error).split()))
        return
    for name, values, milliseconds in results:
        difference = float(np.nan_to_num(np.abs(values - trusted[name]), nan=1e9).max())
        yield Check(f"kernel {name} (cuda)", difference <= _KERNEL_LIMITS[name], {"largest": difference}, milliseconds)


def check_backends(pack: Pack, backends: list[tuple[str, str]]) -> Iterator[Check]:
    """The first is the CPU's, which the others are held to. The time is for one 640×480 frame."""
    trusted, frame = None, sample_frame()
    for place, name in backends:
        title = f"backend {name} ({place})"
        try:
            pipeline = Pipeline(pack, open_backend(place, name))
            found = differences(pipeline, trusted or pipeline)
            milliseconds = _milliseconds(partial(pipeline.analyze, frame))
        except EdgefrError as error:
            yield Check(title, False, error=str(error))
            if trusted is None:
                return
            continue
        yield Check(title, all(found[key] <= TOLERANCE[key] for key in found), found if trusted else None, milliseconds)
        trusted = trusted or pipeline
