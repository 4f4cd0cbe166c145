"""A pack's stages on one backend. Each sequence of steps is planned once, and then only replayed."""

from __future__ import annotations

import copy
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import numpy as np

from edgefr import _native, detect, quality
from edgefr.backends.base import FRAME_SIDE, Backend
from edgefr.crops import CropBatch, FaceBranch, MakeVariants, SlicedBatch, Variants
from edgefr.detect import Detector, View
from edgefr.embed import similarity, unit
from edgefr.errors import DeviceError, EdgefrError, InputError, NoFaceError
from edgefr.models.manifest import Model
from edgefr.models.pack import Pack
from edgefr.ops import sampling
from edgefr.ops.bands import Bands
from edgefr.ops.device import Work
from edgefr.pacing import Traffic
from edgefr.pad import attack_scores
from edgefr.photos import PHOTO_SIMILAR_SIZE, holds, search_photo, search_turned
from edgefr.results import Analysis, Face, Timings, stopwatch

Batch = TypeVar("Batch", CropBatch, SlicedBatch, Variants)

_BATCH_BYTES = {"cpu": 32 * 2**20, "cuda": 128 * 2**20}  # of the inputs of the batches that are kept


class Pipeline:
    """Threads take turns. Pictures are contiguous BGR arrays, as `load_image` gives them."""

    def __init__(self, pack: Pack, backend: Backend) -> None:
        self.pack, self.backend, self._device = pack, backend, backend.device
        self.labels: tuple[str, str] = (
            pack.name,
            f"{backend.name} ({backend.device.name}{', fp16' * backend.half})",
        )  # every result names both
        self._lock, self._traffic = threading.RLock(), Traffic()
        self.failing = threading.Event()  # set from a fault of the backend until its next success
        self._hurry: threading.Event | None = None  # see `yielding`
        self._last_turn = 0.005  # its length in seconds, and a first guess
        self._timings: Timings = {}
        self._detectors: dict[tuple[int, int], Detector] = {}
        self._plans: dict[tuple[tuple[int, int] | None, tuple[Work, ...]], Work] = {}
        self._batches: dict[tuple[Any, ...], Any] = {}
        with self._turn():
            self._scene = self._device.buffer((), _native.layouts["scene"], mirrored=True)
            self._face = self._device.buffer((), _native.layouts["face"], mirrored=True)
            self._embedder = FaceBranch(backend, pack.embedder, self._scene, self._face)
            self._pads = [FaceBranch(backend, model, self._scene, self._face) for model in pack.pad]
            pads = [self._timed("pad", pad.enqueue) for pad in self._pads]
            self._with_embedding = (self._timed("embed", self._embedder.enqueue), *pads)
            self._without_embedding = (self._embedder.enqueue_crop, *pads)
            self._detector((FRAME_SIDE, FRAME_SIDE))  # a missing model fails here, not at a gate

    def yielding(self, hurry: threading.Event) -> Pipeline:
        """This pipeline for one thread whose `run_crops` keeps to the gaps between frames, until `hurry` is set."""
        view = copy.copy(self)
        view._hurry = hurry
        return view

    @contextmanager
    def _turn(self, frame: bool = False) -> Iterator[None]:
        if self._hurry is not None:
            self._traffic.wait_for_gap(self._last_turn, self._hurry)
        with nullcontext() if self._hurry else self._traffic.foreground(frame), self._lock, self._device.current():
            start = time.monotonic()
            try:
                yield
            except EdgefrError as error:
                if isinstance(error, DeviceError):
                    self.failing.set()
                raise
            except Exception as error:  # each engine has its own errors
                self.failing.set()
                raise DeviceError(f"{self.labels[1]} failed: {' '.join(str(error).split())}") from error
            self.failing.clear()
            # A short turn says little of the next, and a very long one was a model loading.
            self._last_turn = min(max(time.monotonic() - start, 0.003), 0.1)

    def _timed(self, stage: str, work: Work) -> Work:
        """On a GPU the stages are one graph, with one time."""
        timings = self._timings

        def timed() -> None:
            with stopwatch(timings, stage):
                work()

        return timed if self._device.name == "cpu" else work

    def _detector(self, size: tuple[int, int]) -> Detector:
        if size not in self._detectors:
            self._detectors[size] = Detector(self.backend, self.pack.detector, self._scene, self._face, size)
        return self._detectors[size]

    def _run(self, given: View | Face, branches: tuple[Work, ...] = ()) -> Face | None:
        """Runs `branches` on a face, or on the one that it finds in a view."""
        if isinstance(given, Face):
            self._face.host[...] = (given.box, np.ravel(given.landmarks), given.score, given.rival, given.count)
        else:
            given.write(self._scene.host)
        size = None if isinstance(given, Face) else given.size
        key = (size, branches)
        if key not in self._plans:
            self._plans[key] = self._plan(self._detector(size) if size else None, branches)
        self._plans[key]()
        self._device.synchronize()
        return detect.read_face(self._face.host)

    def _plan(self, detector: Detector | None, branches: Sequence[Work]) -> Work:
        device, find = self._device, self._timed("detect", detector.enqueue) if detector else None

        def enqueue() -> None:
            if find is None:
                device.upload(self._face)
            else:
                device.upload(self._scene)
                find()
            # A GPU cannot know yet whether there is a face, so it always runs the branches.
            if branches and (device.name != "cpu" or self._face.host["count"] > 0):
                device.branches(branches)
            device.download(self._face)

        return self.backend.capture(enqueue)

    def analyze(
        self, frame: np.ndarray, anchor: tuple[float, float] | None = None, search: bool = False, embed: bool = True
    ) -> Analysis:
        """Every stage, on the large face nearest `anchor`. `search` looks harder if there seems to be none."""
        height, width = frame.shape[:2]
        branches = self._with_embedding if embed else self._without_embedding
        with self._turn(frame=True):
            self._timings.clear()
            with stopwatch(self._timings, "frame"):
                sampling.place(self._device, self._scene, frame)
                face = self._run(detect.frame_view(width, height, anchor), branches)
                if face is None and search and (face := search_photo(self._run, width, height)):
                    self._run(face, branches)
            if face is None:
                return Analysis(*self.labels, timings=dict(self._timings))
            crop = self._embedder.pixels()
            return Analysis(
                *self.labels,
                face=face,
                quality=quality.assess(face, crop, width, height),
                attack_score=float(sum(attack_scores(pad.model, pad.output()) for pad in self._pads)) / len(self._pads),
                embedding=unit(self._embedder.output()) if embed else None,
                crop=crop,
                pad_crops=tuple(pad.pixels() for pad in self._pads),
                timings=dict(self._timings),
            )

    def locate(self, frame: np.ndarray) -> Face | None:
        """The face that `analyze` finds with `search`, and nothing more."""
        with self._turn():
            sampling.place(self._device, self._scene, frame)
            height, width = frame.shape[:2]
            return self._run(detect.frame_view(width, height, None)) or search_photo(self._run, width, height)

    def align(self, photo: np.ndarray, name: str) -> np.ndarray:
        """The aligned crop of a photo's main face."""
        height, width = photo.shape[:2]
        with self._turn():
            sampling.place(self._device, self._scene, photo)
            face = search_turned(self._run, width, height, self.pack.detector)
            if face is None:
                raise NoFaceError(f"no face found in {name}")
            if face.rival >= PHOTO_SIMILAR_SIZE and not holds(face, (width / 2, height / 2)):
                raise InputError(f"{name} shows several faces of similar size, none at its centre: crop it to one")
            self._run(face, (self._embedder.enqueue_crop,))
            return self._embedder.pixels()

    def run_crops(self, model: Model, crops: Sequence[np.ndarray], bands: Bands | None = None) -> np.ndarray:
        """The model's outputs, (crops, slots, width): slot 0 for the crop itself, then one without each band."""
        key = (model, len(crops), bands)
        if self._hurry is None or self._device.name != "cpu":
            with self._turn():
                return self._kept(CropBatch, *key).run(np.asarray(crops))
        with self._turn():
            batch = self._take(SlicedBatch, *key)  # no other thread may have it between turns
        outputs = batch.run(np.asarray(crops), self._turn)
        with self._lock:
            self._keep(batch, key)
        return outputs

    def score_variants(self, pair: Sequence[np.ndarray], bands: Bands, make: MakeVariants) -> np.ndarray:
        """The match score of each pair that `make` puts together from the bands of `pair`."""
        with self._turn():
            embeddings = unit(self._kept(Variants, self.pack.embedder, bands).run(np.asarray(pair), make))
        return similarity(embeddings[:, 0], embeddings[:, 1])

    def _kept(self, kind: Callable[..., Batch], *key: Any) -> Batch:
        return self._keep(self._take(kind, *key), key)

    def _take(self, kind: Callable[..., Batch], *key: Any) -> Batch:
        return self._batches.pop((kind, *key), None) or kind(self.backend, *key)

    def _keep(self, batch: Batch, key: tuple[Any, ...]) -> Batch:
        room = _BATCH_BYTES[self._device.name] - batch.size
        while self._batches and sum(kept.size for kept in self._batches.values()) > room:
            del self._batches[next(iter(self._batches))]  # the least recently used
        self._batches[(type(batch), *key)] = batch
        return batch

    def embed(self, crops: Sequence[np.ndarray], bands: Bands | None = None) -> np.ndarray:
        return unit(self.run_crops(self.pack.embedder, crops, bands))
