"""A pack's stages on one backend. Each sequence of steps is planned once, and then only replayed."""

from __future__ import annotations

import copy
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

import numpy as np

from edgefr import _native
from edgefr.backends.base import FRAME_SIDE, Backend
from edgefr.core.bands import Bands
from edgefr.core.errors import DeviceError, EdgefrError, InputError, NoFaceError
from edgefr.core.recent import Recent
from edgefr.core.results import Analysis, Face, Timings, stopwatch
from edgefr.engine import quality
from edgefr.engine import views as detect
from edgefr.engine.batches import BatchRunner, MakeVariants
from edgefr.engine.gaps import Traffic
from edgefr.engine.photo_search import PHOTO_SIMILAR_SIZE, holds, search_at_any_roll, search_photo
from edgefr.engine.scores import similarity, unit
from edgefr.engine.stages import FaceBranch, result_bytes
from edgefr.engine.views import Detector, View
from edgefr.media.frames import Frame
from edgefr.models.manifest import Model
from edgefr.models.pack import Pack
from edgefr.models.pairs import grouped
from edgefr.ops import scene as sampling
from edgefr.ops.device import Buffer, Device, ResultBlock, Work
from edgefr.pad import attack_scores

_PLANS = 16  # that are kept: photos use up to 8, and each shape of frame one or two


def _enqueue(
    device: Device, scene: Buffer, face: Buffer, results: Buffer, find: Work | None, branches: Sequence[Work]
) -> None:
    """One plan's steps. It is no method, so that a captured graph does not hold its pipeline in a cycle."""
    if find is None:
        device.upload(face)
    else:
        device.upload(scene)
        find()
    # A GPU cannot know yet whether there is a face, so it always runs the branches.
    if branches and (not device.runs_at_once or face.host["count"] > 0):
        device.branches(branches)
    device.download(results if branches else face)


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
        self._plans: Recent[Work] = Recent(_PLANS)
        self._batches = BatchRunner(backend)
        with self._turn():
            self._scene = self._device.buffer((), _native.layouts["scene"], mirrored=True)
            models, face = (pack.embedder, *pack.pad), _native.layouts["face"]
            results = ResultBlock(self._device, face.itemsize + sum(map(result_bytes, models)), 1 + 2 * len(models))
            self._face, self._results = results.take((), face), results.whole
            # On a CPU the padding of grouped layers costs more than their fewer steps save.
            networks = pack.pad if self._device.runs_at_once else grouped(pack.pad)
            self._embedder = FaceBranch(backend, pack.embedder, self._scene, self._face, results)
            self._pads = [FaceBranch(backend, network, self._scene, self._face, results) for network in networks]
            pads = [self._timed("pad", pad.enqueue) for pad in self._pads]
            self._with_embedding = (self._timed("embed", self._embedder.enqueue), *pads)
            self._without_embedding = (self._embedder.enqueue_crops, *pads)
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
            self._face.host[...] = (given.box, np.ravel(given.landmarks), given.score, given.rival, given.count, 0)
        else:
            given.write(self._scene.host)
        size = None if isinstance(given, Face) else given.size
        self._plans.get((size, branches), partial(self._plan, size, branches))()
        self._device.synchronize()
        return detect.read_face(self._face.host)

    def _plan(self, size: tuple[int, int] | None, branches: Sequence[Work]) -> Work:
        find = self._timed("detect", self._detector(size).enqueue) if size else None
        buffers = self._scene, self._face, self._results
        return self.backend.capture(partial(_enqueue, self._device, *buffers, find, branches))

    def analyze(
        self, frame: np.ndarray, anchor: tuple[float, float] | None = None, search: bool = False, embed: bool = True
    ) -> Analysis:
        """Every stage, on the large face nearest `anchor`. `search` looks harder if there seems to be none."""
        height, width = frame.shape[:2]
        branches = self._with_embedding if embed else self._without_embedding
        with self._turn(frame=True):
            self._timings.clear()
            with stopwatch(self._timings, "frame"):
                sampling.place(self._device, self._scene, Frame(frame))
                face = self._run(detect.frame_view(width, height, anchor), branches)
                if face is None and search and (face := search_photo(self._run, width, height)):
                    self._run(face, branches)
            if face is None:
                return Analysis(*self.labels, timings=dict(self._timings))
            (crop,), logits = self._embedder.crops(), [output for pad in self._pads for output in pad.outputs()]
            embedding = unit(self._embedder.outputs()[0]) if embed else None
            return Analysis(
                *self.labels,
                face=face,
                quality=quality.assess(face, crop, embedding, frame, self.pack),
                attack_score=float(sum(map(attack_scores, self.pack.pad, logits))) / len(logits),
                embedding=embedding,
                crop=crop,
                pad_crops=tuple(crop for pad in self._pads for crop in pad.crops()),
                timings=dict(self._timings),
            )

    def locate(self, frame: np.ndarray) -> Face | None:
        """The face that `analyze` finds with `search`, and nothing more."""
        with self._turn():
            sampling.place(self._device, self._scene, Frame(frame))
            height, width = frame.shape[:2]
            return self._run(detect.frame_view(width, height, None)) or search_photo(self._run, width, height)

    def align(self, photo: np.ndarray, name: str) -> np.ndarray:
        """The aligned crop of a photo's main face."""
        return self.main_face(photo, name)[1]

    def main_face(self, photo: np.ndarray, name: str) -> tuple[Face, np.ndarray]:
        """A photo's main face, and its aligned crop."""
        height, width = photo.shape[:2]
        with self._turn():
            sampling.place(self._device, self._scene, Frame(photo))
            face = search_at_any_roll(self._run, width, height, self.pack.detector)
            if face is None:
                raise NoFaceError(f"no face found in {name}")
            if face.rival >= PHOTO_SIMILAR_SIZE and not holds(face, (width / 2, height / 2)):
                raise InputError(f"{name} shows several faces of similar size, none at its centre: crop it to one")
            self._run(face, (self._embedder.enqueue_crops,))
            return face, self._embedder.crops()[0]

    def run_crops(self, model: Model, crops: Sequence[np.ndarray], bands: Bands | None = None) -> np.ndarray:
        """The model's outputs, (crops, slots, width): slot 0 for the crop itself, then one without each band."""
        sliced = self._hurry is not None and self._device.runs_at_once  # so that frames can pass between images
        return self._batches.run_masked(model, np.asarray(crops), bands, self._turn, 1 if sliced else None)

    def score_variants(self, pair: Sequence[np.ndarray], bands: Bands, make: MakeVariants) -> np.ndarray:
        """The match score of each pair that `make` puts together from the bands of `pair`."""
        embeddings = unit(self._batches.run_variants(self.pack.embedder, np.asarray(pair), bands, make, self._turn))
        return similarity(embeddings[:, 0], embeddings[:, 1])

    def embed(self, crops: Sequence[np.ndarray], bands: Bands | None = None) -> np.ndarray:
        return unit(self.run_crops(self.pack.embedder, crops, bands))
