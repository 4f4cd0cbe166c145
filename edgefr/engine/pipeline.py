"""A pack's networks on one stream of a backend: from a frame or a crop to its scores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from edgefr.backends.base import FRAME_SIDE, Backend, describe
from edgefr.core.bands import Bands
from edgefr.core.errors import DeviceError, EdgefrError
from edgefr.core.results import Analysis, Face, Origin, stopwatch
from edgefr.core.settings import Settings
from edgefr.engine import quality
from edgefr.engine.batches import BatchRunner, MakeVariants
from edgefr.engine.health import Health, Network
from edgefr.engine.photo_search import find_main_face, find_other_faces, search_photo
from edgefr.engine.plans import Plan, PlanRunner
from edgefr.engine.scores import attack_scores, similarity, unit
from edgefr.engine.stages import (
    BalanceWhite,
    CropFace,
    FindFace,
    FrameBuffers,
    MeasureQuality,
    RunNetwork,
    Stage,
    TakeGlance,
)
from edgefr.engine.views import frame_view
from edgefr.media.bars import picture_window
from edgefr.media.frames import Frame, as_photo
from edgefr.models.manifest import Model
from edgefr.models.pack import Pack
from edgefr.models.pairs import grouped
from edgefr.ops.device import Work
from edgefr.ops.letterbox import Reducer
from edgefr.ops.scene import View, read_face, set_picture, set_view, write_face

Picture = Frame | np.ndarray  # an array is BGR
_ONLY_FIND = Plan()
_COLOUR_SIDE = 96  # of the small copy of a frame that shows whether it has any colour


def origin_of(pack: Pack, backend: Backend, models: Sequence[Model], quick: bool) -> Origin:
    """Of a result that `models` gave. See `Backend.runner` for `quick`."""
    return Origin(pack=pack.name, backend=describe(backend, models, quick))


class Pipeline:
    """It has its own buffers, and one thread uses it at a time. Stages are built when they are first needed."""

    def __init__(
        self,
        pack: Pack,
        backend: Backend,
        settings: Settings | None = None,
        give_way: Work | None = None,
        health: Health | None = None,
    ) -> None:
        """`give_way` is called between the steps of a batch, and may wait. `health` is told how each model does."""
        self._health, self._detecting = health or Health(), Network(pack.detector)
        self.pack, self.backend, self.settings = pack, backend, settings or Settings()
        self._device = backend.device
        self._batches, self._reducer = BatchRunner(backend, self._health, give_way), Reducer(backend.device)
        self._detectors: dict[tuple[int, int], FindFace] = {}
        self._glances: dict[tuple[int, int], TakeGlance] = {}
        with self._on_device():
            self._buffers = FrameBuffers(self._device, (pack.embedder, *pack.pad))
            self._align = CropFace("embed", backend, pack.embedder, self._buffers)
        self._plans = PlanRunner(backend, self._buffers, self._health)

    @property
    def origin(self) -> Origin:
        """Of a frame's results."""
        return origin_of(self.pack, self.backend, self.pack.models, quick=True)

    def crop_origin(self, *models: Model) -> Origin:
        """Of what `run_crops` gives for `models`."""
        return origin_of(self.pack, self.backend, models, quick=False)

    # A camera frame.

    def analyze(
        self,
        picture: Picture,
        anchor: tuple[float, float] | None = None,
        search: bool = False,
        embed: bool = True,
        settings: Settings | None = None,
    ) -> Analysis:
        """Every stage, on the large face in the zone that is nearest `anchor`. `search` looks harder for a face.

        `settings` are a lane's, in place of the pipeline's own.
        """
        frame, timings, settings = as_photo(picture).ready(), self._plans.timings, settings or self.settings
        timings.clear()
        with self._on_device(self._detecting, *self._face_networks(embed)):
            with stopwatch(timings, "frame"):
                window = picture_window(frame)
                set_picture(self._device, self._buffers.scene, frame, window)
                plan = self._frame_plan(embed)
                view = frame_view(frame, window, settings, anchor)
                face = self._run_on_view(view, replace(plan, glance=self._glance(view.size)))
                glance = self._glance(view.size).pixels(frame)
                bystanders = () if face is None or face.place == "in_zone" else self._all_faces(view, face)
                if face is None and search and (face := search_photo(self._run_on_view, frame.width, frame.height)):
                    self._run_on_face(face, plan)
            self._health.note_success([self._detecting])
            scale = max(glance.shape) / max(frame.width, frame.height)
            if face is None:
                return Analysis(**self.origin, timings=dict(timings), glance=glance, glance_scale=scale)
            (crop,) = self._align.crops()
            embedding, pad_scores = self._read_face_networks(embed)
            small_copy = partial(self._reducer.reduce, frame, _COLOUR_SIDE)
            return Analysis(
                **self.origin,
                face=face,
                quality=quality.assess(
                    face, self._measure.measures(), embedding, window, small_copy, self.pack, settings
                ),
                attack_score=self.pack.fused(pad_scores),
                embedding=embedding,
                crop=crop,
                pad_crops=tuple(crop for stage in (*self._pad_crops, *self._slow_pad_crops) for crop in stage.crops()),
                pad_scores=pad_scores,
                timings=dict(timings),
                glance=glance,
                glance_scale=scale,
                bystanders=tuple(bystanders),
            )

    def try_frame_networks(self, picture: Picture, face: Face) -> None:
        """Runs every network that a frame gets, with `face` standing in if the detector finds none."""
        if self.analyze(picture).face is None:
            with self._on_device(*self._face_networks(embed=True)):
                self._run_on_face(face, self._frame_plan(embed=True))
                self._read_face_networks(embed=True)

    def locate(self, picture: Picture) -> Face | None:
        """The face that `analyze` finds with `search`, and nothing more."""
        frame = as_photo(picture).ready()
        with self._on_device(self._detecting):
            set_picture(self._device, self._buffers.scene, frame)
            face = self._run_on_view(frame_view(frame, picture_window(frame), self.settings))
            return face or search_photo(self._run_on_view, frame.width, frame.height)

    def reduce(self, frame: Frame, side: int) -> np.ndarray:
        """An upright BGR copy of `frame`, at most `side` long."""
        frame.ready()
        with self._on_device():
            return self._reducer.reduce(frame, side)

    def load_frame_networks(self) -> None:
        """So that a missing or damaged model fails now, and not at a gate."""
        with self._on_device():
            self._detector((FRAME_SIDE, FRAME_SIDE))
            self._frame_plan(embed=True)

    # A photo.

    def main_face(self, picture: Picture, name: str) -> tuple[Face, np.ndarray]:
        """A photo's main face, and its aligned crop. `name` is what an error calls the photo."""
        photo = as_photo(picture).ready()
        with self._on_device(self._detecting):
            set_picture(self._device, self._buffers.scene, photo)
            face = find_main_face(self._run_on_view, photo, name, self.pack.detector)
            self._health.note_success([self._detecting])
            return face, self._aligned_crop(face)

    def other_faces(self, photo: Frame, main: Face, narrowest: float) -> list[tuple[Face, np.ndarray]]:
        """A photo's faces other than `main`, from about `narrowest` pixels wide, each with its aligned crop."""
        detector = self.pack.detector
        with self._on_device(self._detecting):
            set_picture(self._device, self._buffers.scene, photo.ready())
            faces = find_other_faces(self._run_on_view, self._all_in_view, photo, main, narrowest, detector)
            return [(face, self._aligned_crop(face)) for face in faces]

    def align(self, picture: Picture, name: str) -> np.ndarray:
        return self.main_face(picture, name)[1]

    # Finished crops.

    def run_crops(
        self, model: Model, crops: Sequence[np.ndarray], bands: Bands | None = None, quick: bool = False
    ) -> np.ndarray:
        """The model's outputs, (crops, slots, width): slot 0 for the crop itself, then one without each band.

        `quick` computes them as a frame's are, which may be too coarsely for an explanation.
        """
        network = Network(model, for_crops=True)
        with self._on_device(network):
            outputs = self._batches.run_masked(model, np.asarray(crops), bands, quick)
            if model == self.pack.embedder:
                unit(outputs)  # which raises for an embedding of zeros
        self._health.note_success([network])
        return outputs

    def run_in_batches_of(
        self, size: int, model: Model, crops: Sequence[np.ndarray], quick: bool = False
    ) -> np.ndarray:
        """(crops, width). A GPU needs a new plan for each size of batch, so there a short batch is filled up."""
        spare = [] if self._device.runs_at_once else [crops[0]] * (-len(crops) % size)
        filled = [*crops, *spare]
        outputs = [
            self.run_crops(model, filled[start : start + size], quick=quick)[:, 0]
            for start in range(0, len(filled), size)
        ]
        return np.concatenate(outputs)[: len(crops)]

    def embed(self, crops: Sequence[np.ndarray], bands: Bands | None = None) -> np.ndarray:
        return unit(self.run_crops(self.pack.embedder, crops, bands))

    def score_variants(self, pair: Sequence[np.ndarray], bands: Bands, make: MakeVariants) -> np.ndarray:
        """The match score of each pair that `make` puts together from the bands of `pair`."""
        with self._on_device(Network(self.pack.embedder, for_crops=True)):
            embeddings = unit(self._batches.run_variants(self.pack.embedder, np.asarray(pair), bands, make))
        return similarity(embeddings[:, 0], embeddings[:, 1])

    # The stages, and the plans that are made of them.

    def _frame_plan(self, embed: bool) -> Plan:
        pads: tuple[Stage, ...] = (*self._pads, *self._slow_pad_crops)
        if not self._device.runs_at_once:
            return Plan(then=self._balance, side_by_side=(self._embed if embed else self._align, *pads))
        embedding = (self._embed,) if embed else ()
        return Plan(then=(*self._balance, self._align), side_by_side=(*embedding, *pads, self._measure))

    def _face_networks(self, embed: bool) -> list[Network]:
        return [Network(model) for model in (*[self.pack.embedder] * embed, *self.pack.quick_pad)]

    def _read_face_networks(self, embed: bool) -> tuple[np.ndarray | None, tuple[float, ...]]:
        """The embedding and each quick PAD model's attack score, once a frame's plan has run on a face."""
        logits = [output for pad in self._pads for output in pad.outputs()]
        embedding = unit(self._embed.outputs()[0]) if embed else None
        self._health.note_success(self._face_networks(embed))
        return embedding, tuple(float(score) for score in map(attack_scores, self.pack.quick_pad, logits))

    def _run_on_view(self, view: View, plan: Plan = _ONLY_FIND) -> Face | None:
        """Finds a face in `view`, and runs `plan` on it."""
        set_view(self._buffers.scene, view)
        self._plans.run(replace(plan, find_face=self._detector(view.size)))
        return read_face(self._buffers.face)

    def _all_in_view(self, view: View) -> list[Face]:
        face = self._run_on_view(view)
        return self._all_faces(view, face) if face else []

    def _all_faces(self, view: View, chosen: Face) -> list[Face]:
        """Every face that the last run on `view` found."""
        return [chosen] if chosen.count == 1 else self._detector(view.size).choose.read_all(chosen.count)

    def _aligned_crop(self, face: Face) -> np.ndarray:
        self._run_on_face(face, Plan(side_by_side=(self._align,)))
        return self._align.crops()[0]

    def _run_on_face(self, face: Face, plan: Plan) -> None:
        write_face(self._buffers.face, face)
        self._plans.run(plan)

    def _detector(self, size: tuple[int, int]) -> FindFace:
        if size not in self._detectors:
            self._detectors[size] = FindFace(self.backend, self.pack.detector, self._buffers, size)
        return self._detectors[size]

    def _glance(self, size: tuple[int, int]) -> TakeGlance:
        if size not in self._glances:
            self._glances[size] = TakeGlance(self._device, self.pack.detector, self._detector(size), self._buffers)
        return self._glances[size]

    @cached_property
    def _balance(self) -> tuple[Stage, ...]:
        wanted = any(model.crop.white_balance for model in self.pack.pad)
        return (BalanceWhite(self._device, self._buffers),) if wanted else ()

    @cached_property
    def _embed(self) -> RunNetwork:
        return RunNetwork(self.backend, self._align, self._buffers, crops=not self._device.runs_at_once)

    @cached_property
    def _measure(self) -> MeasureQuality:
        return MeasureQuality(self._device, self._align)

    @cached_property
    def _pad_crops(self) -> tuple[CropFace, ...]:
        # On a CPU the padding of grouped layers costs more than their fewer steps save.
        networks = self.pack.quick_pad if self._device.runs_at_once else grouped(self.pack.quick_pad)
        return tuple(CropFace("pad", self.backend, network, self._buffers) for network in networks)

    @cached_property
    def _slow_pad_crops(self) -> tuple[CropFace, ...]:
        """Their networks run later, if the frame turns out to decide. By then the frame itself is gone."""
        return tuple(CropFace("pad", self.backend, model, self._buffers) for model in self.pack.slow_pad)

    @cached_property
    def _pads(self) -> tuple[RunNetwork, ...]:
        return tuple(RunNetwork(self.backend, cropping, self._buffers) for cropping in self._pad_crops)

    @contextmanager
    def _on_device(self, *networks: Network) -> Iterator[None]:
        """A fault inside is charged to all of `networks`: one graph may run them together."""
        try:
            with self._device.current():
                yield
        except DeviceError as error:
            self._health.note_failure(networks, str(error))
            raise
        except EdgefrError:
            raise
        except Exception as error:  # each engine has its own errors
            fault = DeviceError(f"{self.origin['backend']} failed: {' '.join(str(error).split())}")
            self._health.note_failure(networks, str(fault))
            raise fault from error
