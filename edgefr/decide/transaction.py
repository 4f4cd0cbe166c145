"""One traveller against one reference or a gallery: frames in, prompts and one decision out."""

from __future__ import annotations

import numbers
import re
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from edgefr.core.addresses import scrubbed
from edgefr.core.bands import Bands
from edgefr.core.errors import DeviceError, GalleryError, InputError, ModelError
from edgefr.core.reference import Reference
from edgefr.core.results import Analysis, Face, Outcome, Prompt, Result, Timings, stopwatch
from edgefr.core.settings import MAX_DEADLINE
from edgefr.decide.case import Case
from edgefr.decide.decision import Decision
from edgefr.decide.recorder import DecisionRecorder
from edgefr.decide.rules import Evidence, Moment, Thresholds, Verdict
from edgefr.decide.search import Search
from edgefr.decide.traveller import KeptFrame, Traveller
from edgefr.engine.quality import prompt_for
from edgefr.engine.scheduler import Priority, Scheduler
from edgefr.explain.masking import check_explainable, masked_embeddings
from edgefr.explain.regions import MAX_BANDS
from edgefr.gallery.gallery import Gallery
from edgefr.media.frames import Frame, FrameLike, as_camera_frame
from edgefr.media.monitor import StreamMonitor

MAX_FRAMES = 50_000
MAX_LABEL = 200
MAX_TIMESTAMP = 1e12  # either side of 0: far past Unix time, and a difference of two still resolves a millisecond
EXPLAIN = ("flagged", "always", "never")
_SCENE_SIDE = 480  # of a frame that is kept as evidence, at most
_UNSEEN_SECONDS = 1.5  # with no face in good light for this long, the traveller is taken to stand too far away


@dataclass(frozen=True)
class Step(Result):
    """What one frame led to."""

    prompt: Prompt  # for the traveller
    face: Face | None  # for drawing a guide
    decision: Decision | None  # for the gate and the officer
    timings: Timings = field(default_factory=dict, repr=False, compare=False)  # of this frame


@dataclass(frozen=True)
class TransactionOptions:
    """What the caller chooses for one transaction."""

    deadline: float
    explain: str
    bands: Bands
    label: str
    where: int = 0  # for how many bands the explanation maps where they matter

    def __post_init__(self) -> None:
        if not isinstance(self.where, int) or not 0 <= self.where <= MAX_BANDS:
            raise InputError(f"expected where to be from 0 to {MAX_BANDS} bands, got {self.where!r}")
        if not isinstance(self.deadline, float | numbers.Real) or not 0 < self.deadline <= MAX_DEADLINE:
            raise InputError(f"expected a deadline over 0 and up to {MAX_DEADLINE:g} seconds, got {self.deadline!r}")
        if self.explain not in EXPLAIN:
            raise InputError(f"expected explain to be one of {', '.join(EXPLAIN)}, got {self.explain!r}")
        label = self.label
        if (
            not isinstance(label, str)
            or len(label) > MAX_LABEL
            or re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", label)
        ):
            raise InputError(f"expected a label of one line of text, up to {MAX_LABEL} characters")


class Transaction:
    """Made by `Verifier.transaction`. Its clock starts at the first frame."""

    def __init__(
        self,
        scheduler: Scheduler,
        recorder: DecisionRecorder,
        against: Reference | Gallery,
        options: TransactionOptions,
    ) -> None:
        self.lane = recorder.lane
        pack, rules = self.lane.pack, self.lane.settings.decision
        if pack.match_threshold is None or pack.attack_threshold is None:
            slot = "embedder" if pack.match_threshold is None else "PAD"
            raise ModelError(f"the {slot} of the pack {pack.name} has no calibrated threshold, so it cannot decide")
        reference = against if isinstance(against, Reference) else None
        self._search = Search(against, self.lane) if isinstance(against, Gallery) else None
        if reference is not None and options.explain != "never":
            check_explainable(reference, options.bands)
        self.decision: Decision | None = None
        self.pictures: dict[str, np.ndarray] = {}  # for an officer, once there is a decision. Only in memory
        self.id = uuid.uuid4().hex  # its decision's, too
        self.deadline = options.deadline
        self._scheduler, self._recorder, self._reference, self._options = scheduler, recorder, reference, options
        self._evidence = Evidence(Thresholds(pack.match_threshold, pack.attack_threshold, pack.refer_margin), rules)
        self._traveller = Traveller(reference.embedding if reference else None, self._evidence)
        if self._search is not None:
            self._traveller.compare_with(None, self._search.standing())
        self._monitor = StreamMonitor(frozen_after=rules.frozen_seconds, stalled_after=rules.stalled_seconds)
        self._lock = threading.RLock()
        self._start: float | None = None
        self._seconds = 0.0  # from the start to the latest frame
        self._clock_read = 0.0  # the machine's time when the transaction's clock stood at `_seconds`
        self._recorded = False  # whether the latest frame came with a time of its own
        self._seen = 0
        self._latest = Analysis(**scheduler.origin)
        self._prompt = Prompt.LOOK_AT_CAMERA
        self._face_seen = 0.0  # when a face was last in view, by the transaction's clock
        self._anchor: tuple[float, float] | None = None  # where the traveller's face last was
        self._problems: Counter[str] = Counter()
        self._timings: Timings = {}
        self._head_start: Future[object] | None = None  # the reference's half of an explanation

    def __enter__(self) -> Transaction:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.finish()
        else:
            self.fail("interrupted", str(error) or type(error).__name__)

    def push(self, frame: FrameLike, timestamp: float | None = None) -> Step:
        """Takes the camera's next frame. `timestamp` is in seconds, for recorded frames; without it, the time is now.

        Once there is a decision, further frames are ignored.
        """
        if timestamp is not None and not (
            isinstance(timestamp, float | numbers.Real) and -MAX_TIMESTAMP <= timestamp <= MAX_TIMESTAMP
        ):
            raise InputError(f"expected a timestamp in seconds, within ±{MAX_TIMESTAMP:g}, got {timestamp!r}")
        with self._lock:
            earlier = self._latest
            if self.decision is None:
                self._advance(as_camera_frame(frame, self.lane.settings.camera), timestamp)
            prompt = self._prompt if self.decision is None else self.decision.outcome.prompt
            return Step(
                prompt, self._latest.face, self.decision, {} if self._latest is earlier else self._latest.timings
            )

    def finish(self) -> Decision:
        """Decides on the frames so far, as the deadline or the end of a source does. Stale ones cannot accept."""
        with self._lock:
            if self.decision is not None:
                return self.decision
            unsettled = self.lane.settings.decision.earliest_accept - 1
            if self._monitor.was_frozen_all_along(self._latest.face is not None, unsettled):
                return self._fail_as_frozen()
            try:
                return self._decide(self._verdict(final=True) or Verdict(Outcome.RETRY, self._reasons_to_retry()))
            except (DeviceError, ModelError, GalleryError) as error:
                return self._fail_from(error)

    def fail(self, reason: str, message: str) -> Decision:
        """Ends in `error`, unless there is a decision already."""
        with self._lock:
            return self.decision or self._decide(Verdict(Outcome.ERROR, (reason,)), scrubbed(message))

    def stall(self) -> str | None:
        """Says so if the frames have begun, and then stopped for so long that the traveller may have left."""
        with self._lock:
            return self._monitor.stall(self._now().seconds) if self._seen else None

    def _advance(self, frame: Frame, timestamp: float | None) -> None:
        """A frame's way: the clock, the stream monitor, the networks, and then the rules."""
        self._clock_read, self._recorded = time.monotonic(), timestamp is not None
        now = self._clock_read if timestamp is None else float(timestamp)
        self._start = now if self._start is None else self._start
        self._seconds = max(self._seconds, now - self._start)
        if self._seconds > self.deadline or self._seen >= MAX_FRAMES:
            if not self._recorded and (stall := self._monitor.stall(self._seconds)):
                self.fail("camera_fault", stall)
            self.finish()
            return
        self._seen += 1
        if not self._monitor.is_new(frame, self._seconds):
            self._choose_prompt(frame)
            if self._monitor.is_frozen(face_in_view=self._latest.face is not None):
                self._fail_as_frozen()
            return
        try:
            self._score(frame)
            self._choose_prompt(frame)
            verdict = self._verdict(final=False)
        except (DeviceError, ModelError, GalleryError) as error:
            self._fail_from(error)
            return
        if verdict is not None:
            self._decide(verdict)
        elif self._head_start is None and self._expects_explanation() and self._reference is not None:
            job = partial(masked_embeddings, subjects=[self._reference], bands=self._options.bands)
            with suppress(RuntimeError):  # Python is exiting
                self._head_start = self._scheduler.submit(job)

    def _expects_explanation(self) -> bool:
        """Whether the match score is likely to be explained, by the frames so far."""
        match, explain = self._evidence.match_score, self._options.explain
        return explain == "always" or (
            explain == "flagged" and match is not None and match < self._evidence.thresholds.match
        )

    def _score(self, frame: Frame) -> None:
        with self._scheduler.lend(Priority.FRAME) as pipeline:
            self._latest = analysis = pipeline.analyze(frame, self._anchor, settings=self.lane.settings)
            face, quality = analysis.face, analysis.quality
            if quality is not None and not quality.problems:
                suspect = (analysis.attack_score or 0) >= self._evidence.thresholds.attack
                first_suspect = suspect and self._traveller.suspect_scene is None
                scene = pipeline.reduce(frame, _SCENE_SIDE) if first_suspect or self._recorder.keeps_evidence else None
                if first_suspect:
                    self._traveller.suspect_scene = scene
                self._traveller.add(Moment(self._seconds, self._seen), KeptFrame(analysis, scene))
        for stage, spent in analysis.timings.items():
            self._timings[stage] = self._timings.get(stage, 0) + spent
        self._problems.update((*quality.problems, *["second_face"] * quality.crowded) if quality else ["no_face"])
        if face is not None and face.place == "in_zone":
            self._anchor = face.centre
        if self._recorded:  # a recording's result does not depend on how fast the machine is
            self._clock_read = time.monotonic()

    def _choose_prompt(self, frame: Frame) -> None:
        """The detector misses a very dark or distant face, so with no face the likelier cause is named."""
        if self._latest.face is not None:
            self._prompt, self._face_seen = prompt_for(self._latest.quality), self._seconds
        elif _central_brightness(frame) < 2 * self.lane.settings.quality.min_brightness:
            self._prompt = Prompt.MORE_LIGHT
        else:
            unseen = self._seconds - self._face_seen > _UNSEEN_SECONDS
            self._prompt = Prompt.MOVE_CLOSER if unseen else Prompt.LOOK_AT_CAMERA

    def _verdict(self, final: bool) -> Verdict | None:
        """A search's verdict stands only if its best candidate is still enrolled once the attack check is done."""
        if self._search is None:
            return self._checked_verdict(final)
        while True:
            with stopwatch(self._timings, "search"):
                self._search.rank(self._traveller, final)
            if (verdict := self._checked_verdict(final)) is None:
                return None
            with stopwatch(self._timings, "search"):
                if self._search.fetch_reference():
                    return verdict

    def _checked_verdict(self, final: bool) -> Verdict | None:
        """The rules' verdict, once every frame that it rests on has had the whole attack check."""
        now = self._now()
        verdict = self._evidence.verdict(now, final)
        if verdict is None or not self._traveller.needs_check(self._scheduler.pack):
            return verdict
        began = time.monotonic()
        with stopwatch(self._timings, "attack_check"), self._scheduler.lend(Priority.FRAME) as pipeline:
            self._traveller.check(pipeline)
        if self._recorded:
            self._clock_read += time.monotonic() - began
        return self._evidence.verdict(self._now(), final)

    def _now(self) -> Moment:
        """The clock runs on after the latest frame, even where that frame came with a timestamp."""
        return Moment(self._seconds + (time.monotonic() - self._clock_read), self._seen)

    def _reasons_to_retry(self) -> tuple[str, ...]:
        problems = tuple(name for name, _ in self._problems.most_common())
        if self._evidence.usable and not self._evidence.latest_run(self._now()):
            return ("stale_frames", *problems)
        return ("too_few_frames", *problems) if self._evidence.usable or not problems else problems

    def _fail_from(self, error: Exception) -> Decision:
        return self.fail("gallery_fault" if isinstance(error, GalleryError) else "device_fault", str(error))

    def _fail_as_frozen(self) -> Decision:
        return self.fail("frozen_camera", "the camera repeats one frozen picture")

    def _decide(self, verdict: Verdict, error: str | None = None) -> Decision:
        evidence, pack, outcome = self._evidence, self.lane.pack, verdict.outcome
        reference = self._reference if self._search is None else self._search.reference
        case, options = Case.of(self._traveller, reference), self._options
        decision = Decision(
            outcome=outcome,
            reasons=verdict.reasons,
            match_score=evidence.match_score,
            attack_score=evidence.attack_score,
            match_threshold=evidence.thresholds.match,
            attack_threshold=evidence.thresholds.attack,
            frames_used=evidence.count if evidence.attacked else len(evidence.usable),
            frames_seen=self._seen,
            seconds=self._seconds,
            **self._scheduler.origin,
            error=error,
            fmr=pack.fmr(evidence.match_score),
            fmr_is_bound=pack.fmr_is_bound(evidence.match_score),
            label=options.label,
            lane=self.lane.name,
            people=case.people,
            id=self.id,
            timings={stage: round(spent, 3) for stage, spent in self._timings.items()},
        )
        if self._search is not None:
            decision = self._search.completed(decision)
        if self._head_start is not None:
            self._head_start.cancel()  # if it has not begun, it would only hold up the explanation
        explainer = None
        wanted = outcome.flagged if options.explain == "flagged" else options.explain == "always"
        if wanted and case.explainable and outcome is not Outcome.ERROR:
            unusable = {name: count / self._seen for name, count in self._problems.items()}
            explainer = partial(
                case.explain, bands=options.bands, where=options.where, reasons=verdict.reasons, unusable=unusable
            )
        self.pictures = dict(case.pictures)
        self.decision = self._recorder.record(decision, explainer, case.pictures if outcome.flagged else {})
        return self.decision


def _central_brightness(frame: Frame) -> float:
    """The median level of a few pixels in the middle of a frame."""
    rows, columns = (np.linspace(0.3 * side, 0.7 * side, 9, dtype=np.intp) for side in (frame.height, frame.width))
    return float(np.median(frame.read(frame.layout.brightness_offsets(rows[:, None], columns))))
