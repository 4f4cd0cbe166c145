"""The public object."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import msgspec
import numpy as np

from edgefr.audit.log import AuditLog, LogEntry
from edgefr.backends.base import Backend
from edgefr.backends.choose import open_backend
from edgefr.core.bands import Bands
from edgefr.core.encryption import KeyLike, find_key
from edgefr.core.errors import CameraError, DeviceError, InputError, ModelError, NoFaceError, PoorPictureError
from edgefr.core.files import PathLike
from edgefr.core.reference import Reference
from edgefr.core.results import Analysis, Comparison, PadResult
from edgefr.core.settings import DEFAULT_LANE, MAX_DEADLINE, Settings, as_settings
from edgefr.decide.decision import Decision
from edgefr.decide.lane import Lane
from edgefr.decide.options import TransactionOptions
from edgefr.decide.recorder import DecisionRecorder, log_explanation
from edgefr.decide.transaction import Step, Transaction
from edgefr.engine.attack_check import analyze_for_attack, check_attack, load_slow_pad
from edgefr.engine.pipeline import Pipeline, origin_of
from edgefr.engine.quality import PAD_OBSTACLES
from edgefr.engine.scheduler import Priority, Scheduler
from edgefr.engine.scores import similarity
from edgefr.engine.self_check import check_against_cpu, sample_frame, try_failed_models
from edgefr.enrolment import Enroller, FaceLike
from edgefr.explain.influence import Explanation
from edgefr.explain.masking import check_explainable, explain_attack, explain_match
from edgefr.explain.queue import ExplanationQueue, QueuedExplanation
from edgefr.explain.regions import find_regions
from edgefr.gallery.gallery import Gallery
from edgefr.media import images
from edgefr.media.frames import FrameLike, as_camera_frame
from edgefr.media.sources import Source, is_still, read_frames
from edgefr.models.pack import load_pack


@contextmanager
def _named(role: str, face: FaceLike) -> Iterator[None]:
    """Makes an error say which of a call's pictures it is about. One about a file has its path already."""
    try:
        yield
    except InputError as error:
        if not isinstance(face, str | os.PathLike):
            error.args = (f"{role}: {error}",)
        raise


def _id_of(decision: Decision | str) -> str:
    return decision.id if isinstance(decision, Decision) else decision


class Verifier:
    """A pack of models on one backend. It is safe to share between threads."""

    def __init__(
        self,
        device: str = "auto",
        *,
        pack: PathLike = "standard",
        backend: str | Backend | None = None,
        models: PathLike | None = None,
        detector: PathLike | None = None,
        embedder: PathLike | None = None,
        pad: PathLike | Sequence[PathLike] | None = None,
        threads: int | None = None,
        precision: str = "auto",
        log: PathLike | None = None,
        evidence_days: float | None = None,
        retention_days: float | None = None,
        settings: Settings | PathLike | None = None,
        key: KeyLike = None,
    ) -> None:
        """`device` is auto, cpu or cuda. `backend`, `precision` and `threads` choose how the networks run on it.

        `pack` is a built-in name or a folder, and `detector`, `embedder` and `pad` take the place of its own models.
        `models` is a folder of model files, where they are looked for before any download.
        With `log`, a folder, each decision is durable there before it is returned.
        With `evidence_days` too, pictures of flagged decisions are kept there for that long.
        With `retention_days`, a decision's label, notes and pictures are erased at that age.
        `settings` is a `Settings`, or the path of a settings file.
        `key`, a `Key` or the path of a key file, opens encrypted references and encrypts evidence.
        """
        if log is None and evidence_days is not None:
            raise InputError("evidence is kept in the audit log, and no log is named")
        if log is None and retention_days is not None:
            raise InputError("the retention period is the audit log's, and no log is named")
        self.settings, self.key = as_settings(settings), find_key(key)
        loaded = load_pack(pack, detector=detector, embedder=embedder, pad=pad, models=models)
        own = Lane(DEFAULT_LANE, msgspec.structs.replace(self.settings, lanes=()), loaded)
        self._lanes = {own.name: own} | {name: Lane(name, item, loaded) for name, item in self.settings.lanes}
        self.pack = own.pack
        named = backend is None or isinstance(backend, str)
        self._backend: Backend = open_backend(device, backend, threads, precision) if named else backend  # type: ignore[arg-type,assignment]
        self._scheduler = Scheduler(self.pack, self._backend, self.settings)
        self._enroller = Enroller(self._scheduler, self.key)
        self._threads, self._slow_pad_loaded = threads, not self.pack.slow_pad
        self._pipeline: Pipeline | None = None
        self._scheduler.run_here(partial(self._load, slow_pad=False))
        self.log = None if log is None else AuditLog(log, evidence_days, retention_days=retention_days, key=self.key)
        self._explanations = ExplanationQueue(self._scheduler)
        if self.log is not None:
            self.on_explanation(partial(log_explanation, self.log))

    @property
    def backend(self) -> str:
        """What runs a frame's networks, as results name it."""
        return self._scheduler.origin["backend"]

    @property
    def pipeline(self) -> Pipeline:
        """A pipeline outside the scheduler, for a tool that runs the networks itself on one thread."""
        self._scheduler.check_usable()
        self._pipeline = self._pipeline or self._scheduler.new_pipeline()
        return self._pipeline

    @property
    def healthy(self) -> bool:
        """Whether it has no `faults`."""
        return not self.faults

    @property
    def faults(self) -> tuple[str, ...]:
        """What is wrong: a backend that hangs, and each model's fault, until it does the same work again."""
        health = self._scheduler.health
        causes = ["this verifier is closed" if self._scheduler.closed else health.hang(), *health.faults().values()]
        return tuple(dict.fromkeys(filter(None, causes)))

    def check_health(self) -> bool:
        """Tries the models that have a fault on a sample picture, and returns `healthy`."""
        if not self.healthy:
            with suppress(DeviceError, ModelError):
                self._scheduler.run(Priority.FRAME, partial(try_failed_models, health=self._scheduler.health))
        return self.healthy

    def lane(self, name: str | None = None) -> Lane:
        """The lane of the settings' `[lanes.NAME]`. With no name, the one that has their top level."""
        try:
            return self._lanes[DEFAULT_LANE if name is None else name]
        except (KeyError, TypeError):
            known = ", ".join(dict(self.settings.lanes) or self._lanes)
            raise InputError(f"expected a lane of the settings ({known}), got {name!r}") from None

    def on_explanation(self, listener: Callable[[QueuedExplanation], None]) -> None:
        """`listener` will hear of each decision's explanation that is done, skipped or failed, on any thread."""
        self._explanations.listeners.append(listener)

    def plan_frames(self, sizes: Iterable[tuple[int, int]], lane: str | None = None) -> None:
        """The quick part of `warm_up` that each lane needs for itself: the plans for upright frames of these sizes."""
        settings = self.lane(lane).settings
        for width, height in sizes:  # each shape has its own plan, which a GPU makes even with no face
            grey = np.full((height, width, 3), 128, np.uint8)
            self._scheduler.run(Priority.FRAME, partial(Pipeline.analyze, picture=grey, settings=settings))

    def warm_up(self, sizes: Iterable[tuple[int, int]] = ()) -> None:
        """Does the loading and planning that a first traveller would wait for, for upright frames of these sizes."""
        self._load_slow_pad()
        self.plan_frames(sizes)
        run, sample = self._scheduler.run, sample_frame()
        frame = run(Priority.FRAME, partial(Pipeline.analyze, picture=sample))
        if frame.crop is None:
            return
        run(Priority.FRAME, partial(check_attack, frames=[frame]))
        run(Priority.REQUEST, lambda pipeline: pipeline.embed([pipeline.align(sample, "the sample picture")]))
        run(Priority.BACKGROUND, partial(explain_attack, reference=None, frame=frame, bands=Bands()))
        run(Priority.BACKGROUND, partial(explain_match, reference=frame.crop, probe=frame.crop, bands=Bands()))

    def close(self) -> None:
        """Finishes the queued explanations, ends every thread and closes the log. Python's exit does the same.

        It is final: later work raises `DeviceError`.
        """
        self._explanations.close()
        self._pipeline = None
        self._scheduler.close()
        if self.log is not None:
            self.log.close()

    def __enter__(self) -> Verifier:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def enroll(
        self,
        photo: FaceLike,
        *,
        keep_image: bool = True,
        aligned: bool = False,
        prepare: bool = False,
        lane: str | None = None,
    ) -> Reference:
        """Refuses a face so poor that it could match a stranger's, with a `PoorPictureError` that names the cause.

        It also refuses a photo that shows a second, different person, as of someone who holds up another's card.
        With `prepare`, the reference holds its own half of an explanation with the default bands, also when saved.
        Without `keep_image`, it holds that and no picture, so it explains only those bands.
        A `lane` has its own limits.
        """
        own = self.lane(lane)
        reference = self._enroller.reference(photo, aligned, own.pack, own.settings.quality, one_person=True)
        if keep_image:
            return reference.prepared() if prepare else reference
        check_explainable(reference, Bands())
        return replace(reference, crop=None, masked={Bands(): reference.prepared().masked[Bands()]})

    def compare(self, first: FaceLike, second: FaceLike, *, aligned: bool = False) -> Comparison:
        """Compares the main faces of two photos. No PAD runs, so a match is no proof that anyone is present."""

        def enrolled(role: str, face: FaceLike) -> Reference:
            with _named(role, face):
                return self._enroller.reference(face, aligned, self.pack, self.settings.quality, one_person=False)

        # Decoding takes only one core. Arrays stay on this thread, whose CUDA stream may still be writing them.
        beside = self._backend.device.requests_at_once > 1 and isinstance(second, str | os.PathLike | bytes)
        with ThreadPoolExecutor(1, "edgefr") as pool:
            finish = partial(enrolled, "second picture", second)
            started = pool.submit(finish) if beside else None
            one, other = enrolled("first picture", first), started.result() if started else finish()
        score = float(similarity(one.embedding, other.embedding))
        threshold = self.pack.match_threshold
        match = None if threshold is None else score >= threshold
        return Comparison(
            score,
            threshold,
            match,
            **origin_of(self.pack, self._backend, (self.pack.detector, self.pack.embedder), quick=False),
            fmr=self.pack.fmr(score),
            fmr_is_bound=self.pack.fmr_is_bound(score),
        )

    def explain(
        self,
        reference: FaceLike,
        probe: FaceLike,
        band: float = 8,
        norm: str = "l2",
        *,
        aligned: bool = False,
        where: int = 0,
        background: bool = False,
    ) -> Explanation:
        """Each frequency band's influence on the match score. `band` is their width, in cycles.

        For the `where` most influential bands, it also maps where on the face they matter. In the `background`,
        it gives way to other threads' frames, as a decision's explanation does. It takes poor faces too.
        """
        bands = Bands(band, norm)
        with _named("reference", reference):
            enrolled = self._enroller.subject(reference, aligned)
        with _named("probe", probe):
            presented = self._enroller.subject(probe, aligned)

        def explained(pipeline: Pipeline) -> Explanation:
            result = explain_match(pipeline, enrolled, presented, bands)
            return replace(result, regions=find_regions(pipeline, result, where)) if where else result

        return self._scheduler.run(Priority.BACKGROUND if background else Priority.REQUEST, explained)

    def analyze(self, frame: FrameLike) -> Analysis:
        """One camera frame through the stages that every frame gets. For the whole attack check, use `pad`."""
        upright = as_camera_frame(frame, self.settings.camera)
        return self._scheduler.run_here(partial(Pipeline.analyze, picture=upright))

    def pad(self, source: Source, *, seconds: float = 10) -> PadResult:
        """The mean attack score of the frames with a face. A live source stops after `seconds`.

        Poor frames count too, except those that PAD cannot judge: grey ones, and those with too little around the face.
        """
        if not 0 < seconds <= MAX_DEADLINE:
            raise InputError(f"expected over 0 and up to {MAX_DEADLINE:g} seconds, got {seconds!r}")
        self._load_slow_pad()
        scores, count, still, end = [], 0, is_still(source), time.monotonic() + seconds
        obstacles: set[str] = set()
        with closing(read_frames(source, self.settings.camera)) as frames:
            for frame, timestamp in frames:
                count += 1
                job = partial(analyze_for_attack, picture=frame.ready(), search=still)
                analysis = self._scheduler.run(Priority.FRAME, job)
                if analysis.quality is not None and analysis.attack_score is not None:
                    if found := PAD_OBSTACLES.keys() & analysis.quality.problems:
                        obstacles |= found
                    else:
                        scores.append(analysis.attack_score)
                if timestamp is None and not time.monotonic() < end:
                    break
        if not scores:
            name = images.name_of(source) if still else f"any of {count} frames"
            if problems := tuple(sorted(obstacles)):
                causes = "; ".join(PAD_OBSTACLES[problem] for problem in problems)
                raise PoorPictureError(f"cannot judge {name}: {causes}", problems)
            raise NoFaceError(f"no face found in {name}")
        mean, threshold = fmean(scores), self.pack.attack_threshold
        attack = None if threshold is None else mean >= threshold
        return PadResult(mean, threshold, attack, count, len(scores), **self._scheduler.origin)

    def transaction(
        self,
        reference: FaceLike | Gallery,
        *,
        deadline: float | None = None,
        explain: str = "flagged",
        band: float = 8,
        norm: str = "l2",
        label: str = "",
        lane: str | None = None,
        where: int = 0,
    ) -> Transaction:
        """For a caller who owns the camera, and pushes its frames. `label` goes into the decision and the log.

        A `lane` has its own settings. `where` is for the explanation of a match, as in `explain`.
        With a `Gallery` in place of the reference, the transaction searches it.
        """
        recorder = DecisionRecorder(self.lane(lane), self._explanations, self.log)
        deadline = recorder.lane.settings.decision.deadline if deadline is None else deadline
        options = TransactionOptions(deadline, explain, Bands(band, norm), label, where)
        if not isinstance(reference, Gallery):
            with _named("reference", reference):
                reference = self.enroll(reference, lane=lane)
        self._load_slow_pad()
        return Transaction(self._scheduler, recorder, reference, options)

    def verify(
        self,
        reference: FaceLike | Gallery,
        source: Source,
        *,
        deadline: float | None = None,
        explain: str = "flagged",
        band: float = 8,
        norm: str = "l2",
        label: str = "",
        lane: str | None = None,
        where: int = 0,
        on_step: Callable[[Step], None] | None = None,
    ) -> Decision:
        """One whole transaction. `on_step` is called after each frame, with the traveller's prompt."""
        if is_still(source):
            raise InputError(
                f"{images.name_of(source)} is a still image, and a transaction needs a camera, a video or a folder of "
                "frames: use compare or pad"
            )
        transaction = self.transaction(
            reference, deadline=deadline, explain=explain, band=band, norm=norm, label=label, lane=lane, where=where
        )
        with transaction, closing(read_frames(source, transaction.lane.settings.camera)) as frames:
            try:
                for frame, timestamp in frames:
                    step = transaction.push(frame, timestamp, recorded=timestamp is not None)
                    if on_step is not None:
                        on_step(step)
                    if step.decision is not None:
                        break
            except CameraError as error:
                transaction.fail("camera_fault", str(error))
        return transaction.finish()

    def identify(self, gallery: Gallery, source: Source, **options: Any) -> Decision:
        """One whole transaction that searches a gallery, with the options of `verify`. An accept has a `subject`."""
        if not isinstance(gallery, Gallery):
            raise InputError(f"expected a Gallery, such as edgefr.Gallery(folder), got {type(gallery).__name__}")
        return self.verify(gallery, source, **options)

    def review(
        self, decision: Decision | str, outcome: str, *, officer: str, note: str, supersedes: int | None = None
    ) -> LogEntry:
        """Logs an officer's `accept` or `reject` of a decision or its id, and returns what `entry` then gives.

        A second review needs `supersedes`, the `id` of the one in force, or it raises `ReviewConflictError`.
        """
        return self._own_log().add_override(_id_of(decision), outcome, officer, note, supersedes)

    def entry(self, decision: Decision | str) -> LogEntry:
        """What the log says of a decision now: its own fields, its `overrides` and its `final_outcome`."""
        return self._own_log().known_entry(_id_of(decision))

    def erase(self, decision: Decision | str) -> LogEntry:
        """Erases a decision's label, notes and pictures from the log, whose chain still verifies."""
        return self._own_log().erase(_id_of(decision))

    def _own_log(self) -> AuditLog:
        if self.log is None:
            raise InputError("decisions are kept in the audit log, and this verifier has none: give it log=")
        return self.log

    def _load_slow_pad(self) -> None:
        """It is large, and comparing photos does without it, so it waits for the first work that checks for attacks."""
        self._scheduler.check_usable()
        if not self._slow_pad_loaded:
            self._scheduler.run(Priority.FRAME, partial(self._load, slow_pad=True))
            self._slow_pad_loaded = True

    def _load(self, pipeline: Pipeline, slow_pad: bool) -> None:
        if slow_pad:
            load_slow_pad(pipeline)
        else:
            pipeline.load_frame_networks()
        if not self._backend.device.runs_at_once:
            check_against_cpu(pipeline, self._threads, slow_pad)
