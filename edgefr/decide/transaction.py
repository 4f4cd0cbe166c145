"""One traveller against one reference or a gallery: frames in, prompts and one decision out."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import numpy as np

from edgefr.core.addresses import scrubbed
from edgefr.core.errors import DeviceError, GalleryError, ModelError
from edgefr.core.reference import Reference
from edgefr.core.results import Analysis, Face, Outcome, Prompt, Result, Timings, stopwatch
from edgefr.core.settings import Settings
from edgefr.decide.case import Case
from edgefr.decide.clock import Clock, Stamp
from edgefr.decide.decision import Decision, overruled
from edgefr.decide.frame_list import FrameList
from edgefr.decide.guide import Guide
from edgefr.decide.options import TransactionOptions
from edgefr.decide.recorder import DecisionRecorder
from edgefr.decide.records import FrameRecord, Moment, Picture, Run, is_fresh
from edgefr.decide.rules import Check, Criteria, Forget, Verdict, judge, needs_head_turn, presence_of
from edgefr.decide.search import Search
from edgefr.engine.attack_check import check_attack, has_more_to_check
from edgefr.engine.pipeline import Pipeline
from edgefr.engine.scheduler import Priority, Scheduler
from edgefr.explain.masking import check_explainable
from edgefr.explain.queue import QueuedExplanation
from edgefr.gallery.gallery import Gallery
from edgefr.media.frames import Frame, FrameLike, as_camera_frame
from edgefr.media.monitor import StreamMonitor
from edgefr.presence.sighting import Sighting
from edgefr.presence.witness import Witness

T = TypeVar("T")
MAX_FRAMES = 50_000
_SCENE_SIDE = 480  # of a frame that is kept as evidence, at most


@dataclass(frozen=True)
class Step(Result):
    """What one frame led to."""

    prompt: Prompt  # for the traveller
    face: Face | None  # for drawing a guide
    decision: Decision | None  # for the gate and the officer
    timings: Timings = field(default_factory=dict, repr=False, compare=False)  # of this frame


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
        self._criteria = Criteria(pack.match_threshold, pack.attack_threshold, pack.refer_margin, rules)
        embedding = reference.embedding if reference else None
        self._witness = Witness() if rules.presence else None
        self._frames = FrameList(embedding, self._criteria, not has_more_to_check(pack), self._witness)
        self._monitor = StreamMonitor(frozen_after=rules.frozen_seconds, stalled_after=rules.stalled_seconds)
        self._guide = Guide(self.lane.settings.quality)
        self._latest: Analysis | None = None  # of the latest new frame
        self._clock = Clock()
        self._timings: Timings = {}
        self._lock = threading.RLock()

    def __enter__(self) -> Transaction:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.finish()
        else:
            self.fail("interrupted", str(error) or type(error).__name__)

    def push(
        self, frame: FrameLike, timestamp: float | None = None, *, recorded: bool = False, arrived: float | None = None
    ) -> Step:
        """Takes the camera's next frame. Once there is a decision, further frames are ignored.

        `timestamp` is the frame's own time, in seconds; without it, the time is that of its arrival.
        `arrived`, by `time.monotonic`, is for a frame that has waited in a queue; without it, it arrives now.
        With `recorded`, it comes from a file, so the time that the networks take does not make it stale.
        """
        stamp = Stamp.checked(timestamp, arrived, recorded)
        with self._lock:
            timings: Timings = {}
            if self.decision is None:
                upright = as_camera_frame(frame, self.lane.settings.camera)
                self._clock.set(stamp)
                timings = self._advance(upright, has_timestamp=timestamp is not None)
            prompt = self._guide.prompt if self.decision is None else self.decision.outcome.prompt
            return Step(prompt, self._guide.face, self.decision, timings)

    def finish(self) -> Decision:
        """Decides on the frames so far, as the deadline or the end of a source does. Stale ones cannot accept."""
        with self._lock:
            if self.decision is not None:
                return self.decision
            unsettled = self.lane.settings.decision.earliest_accept - 1
            if self._monitor.was_frozen_all_along(self._guide.face_in_zone, unsettled):
                return self._fail_as_frozen()
            try:
                verdict = self._verdict(final=True)
            except (DeviceError, ModelError, GalleryError) as error:
                return self._fail_from(error)
            return self._decide(verdict or Verdict(Outcome.RETRY, self._reasons_to_retry()))

    def fail(self, reason: str, message: str) -> Decision:
        """Ends in `error`, unless there is a decision already."""
        with self._lock:
            return self.decision or self._decide(Verdict(Outcome.ERROR, (reason,)), scrubbed(message))

    def stall(self) -> str | None:
        """Says so if the frames have begun, and then stopped for so long that the traveller may have left."""
        with self._lock:
            return self._monitor.stall(self._clock.now().seconds) if self._clock.latest.frames else None

    def _advance(self, frame: Frame, has_timestamp: bool) -> Timings:
        """A frame's way: the deadline, the stream monitor, the networks, and then the rules. Returns its timings."""
        timings: Timings = {}
        latest = self._clock.latest
        if latest.seconds > self.deadline or latest.frames >= MAX_FRAMES:
            if not has_timestamp and (stall := self._monitor.stall(latest.seconds)):
                self.fail("camera_fault", stall)
            self.finish()
            return timings
        moment = self._clock.count_frame()
        try:
            if self._monitor.is_new(frame, moment.seconds):
                timings = self._take(frame, moment)
            elif self._is_frozen():
                self._fail_as_frozen()
                return timings
            else:
                self._show_witness(moment, {})  # a repeated frame has no timings
            self._guide.choose_prompt(frame, moment.seconds)
            verdict = self._verdict(final=False)
        except (DeviceError, ModelError, GalleryError) as error:
            self._fail_from(error)
            return timings
        if verdict is not None:
            self._decide(verdict)
        elif self._latest_frame_hid_scene():
            self._guide.ask_for_room(frame)
        elif self._guide.wants_head_turn or needs_head_turn(Run.oldest(self._frames.records), self._criteria, moment):
            self._guide.ask_for_head_turn()
        return timings

    def _is_frozen(self) -> bool:
        """Under heavy compression, someone who stands very still looks frozen. A prompt gives them time."""
        return self._monitor.is_frozen(self._guide.face_in_zone and not self._guide.wants_head_turn)

    def _latest_frame_hid_scene(self) -> bool:
        return any(record.sighting is Sighting.SCENE_HIDDEN for record in self._frames.records[-1:])

    def _take(self, frame: Frame, moment: Moment) -> Timings:
        """Runs the networks on a new frame, and lists it."""
        hidden = self._latest_frame_hid_scene()
        scene_from = 0 if self._recorder.keeps_evidence or hidden else self._criteria.attack_threshold
        job = partial(_picture_of, frame.ready(), self._guide.anchor, self.lane.settings, scene_from)
        picture = self._run_networks(job)
        self._latest = picture.analysis
        self._show_witness(moment, picture.analysis.timings)
        record = self._frames.add(moment, picture)
        self._guide.take(picture.analysis, crowded=record is not None and record.crowded)
        for stage, spent in picture.analysis.timings.items():
            self._timings[stage] = self._timings.get(stage, 0) + spent
        return picture.analysis.timings

    def _show_witness(self, moment: Moment, timings: Timings) -> None:
        if self._witness is not None and self._latest is not None:
            with stopwatch(timings, "presence"):
                self._witness.take(self._latest, moment.seconds)

    def _run_networks(self, job: Callable[[Pipeline], T]) -> T:
        with self._clock.networks_running():
            return self._scheduler.run(Priority.FRAME, job)

    def _verdict(self, final: bool) -> Verdict | None:
        """Asks the rules, and does what they ask for, until they have a verdict or need more frames."""
        search = self._search
        while True:
            if search is not None:
                with stopwatch(self._timings, "search"):
                    search.rank(Run.oldest(self._frames.records), final)
            answer = judge(*self._grounds(), self._clock.now(), final)
            if isinstance(answer, Check):
                analyses = [record.picture.analysis for record in answer.frames]
                with stopwatch(self._timings, "attack_check"):
                    self._frames.fill_in(answer.frames, self._run_networks(partial(check_attack, frames=analyses)))
            elif isinstance(answer, Forget):
                self._frames.forget(answer.run)
                if not self._frames.records:
                    self._guide.anchor = None
            elif answer is None or search is None or search.fetch_reference():
                return answer

    def _grounds(self) -> tuple[list[FrameRecord], Criteria]:
        """The records and the criteria. In a search, both follow from its best candidate."""
        if self._search is None:
            return self._frames.records, self._criteria
        return self._search.scored(self._frames.records), self._criteria._replace(standing=self._search.standing())

    def _reasons_to_retry(self) -> tuple[str, ...]:
        problems = tuple(name for name, _ in self._guide.problems.most_common())
        run = Run.oldest(self._frames.records)
        if self._guide.prompt is Prompt.TURN_HEAD:
            return ("no_movement", *problems)
        if run.ends_alone:
            fresh = is_fresh(run.usable[-1].moment, self._clock.now(), self._criteria.settings)
            return ("too_few_frames" if fresh else "stale_frames", *problems)
        if self._frames.has_forgotten and not run.records:
            return ("stale_frames", *problems)
        return problems or ("too_few_frames",)

    def _fail_from(self, error: Exception) -> Decision:
        return self.fail("gallery_fault" if isinstance(error, GalleryError) else "device_fault", str(error))

    def _fail_as_frozen(self) -> Decision:
        return self.fail("frozen_camera", "the camera repeats one frozen picture")

    def _decide(self, verdict: Verdict, error: str | None = None) -> Decision:
        records, criteria = self._grounds()
        run, pack = Run.oldest(records), self.lane.pack
        reference = self._reference if self._search is None else self._search.reference
        case = Case.of(run, criteria, verdict.reasons, reference, pack, self._witness.scene if self._witness else None)
        decision = Decision(
            outcome=verdict.outcome,
            reasons=verdict.reasons,
            match_score=run.match_score,
            attack_score=run.attack_score,
            match_threshold=criteria.match_threshold,
            attack_threshold=criteria.attack_threshold,
            frames_used=len(run.scored if criteria.is_attack(run.attack_score) else run.usable),
            frames_seen=self._clock.latest.frames,
            seconds=self._clock.latest.seconds,
            **self._scheduler.origin,
            error=error,
            presence=presence_of(run, criteria, verdict),
            fmr=pack.fmr(run.match_score),
            fmr_is_bound=pack.fmr_is_bound(run.match_score),
            label=self._options.label,
            lane=self.lane.name,
            people=case.people,
            id=self.id,
            timings={stage: round(spent, 3) for stage, spent in self._timings.items()},
            queued=self._explanation_of(case, verdict),
        )
        if self._search is not None:
            decision = self._search.completed(decision)
        self.pictures = dict(case.pictures)
        self.decision = self._recorder.record(decision, case.pictures if decision.flagged else {}, self._withdraw)
        self._recorder.explain_later(self.decision)
        return self.decision

    def _explanation_of(self, case: Case, verdict: Verdict) -> QueuedExplanation | None:
        options = self._options
        if not (options.explains(verdict.outcome) and case.explainable):
            return None
        unusable = {name: count / self._clock.latest.frames for name, count in self._guide.problems.items()}
        job = partial(
            case.explain, bands=options.bands, where=options.where, reasons=verdict.reasons, unusable=unusable
        )
        return self._recorder.queued(self.id, job)

    def _withdraw(self, decision: Decision) -> Decision | None:
        """Returns what takes the place of an accept whose entry has gone, or whose last frame has grown stale."""
        if not decision.accepted:
            return None
        try:
            if self._search is not None and not self._search.fetch_reference():
                return overruled(decision, Outcome.RETRY, ("entry_changed",))
        except GalleryError as error:
            return overruled(decision, Outcome.ERROR, ("gallery_fault",), str(error))
        if not self._clock.age(self._frames.records[-1].moment) <= self._criteria.settings.fresh_seconds:
            return overruled(decision, Outcome.RETRY, ("stale_frames",))
        return None


def _picture_of(
    frame: Frame, anchor: tuple[float, float] | None, settings: Settings, scene_from: float, pipeline: Pipeline
) -> Picture:
    """Analyses a frame. If its face is good, and its attack score at least `scene_from`, it keeps a small copy too."""
    analysis = pipeline.analyze(frame, anchor, settings=settings)
    good = analysis.quality is not None and not analysis.quality.problems
    wanted = good and (analysis.attack_score or 0) >= scene_from
    return Picture(analysis, pipeline.reduce(frame, _SCENE_SIDE) if wanted else None)
