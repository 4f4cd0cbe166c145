"""One traveller against one reference: frames in, prompts and one decision out."""

from __future__ import annotations

import numbers
import re
import threading
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from edgefr.core.addresses import scrubbed
from edgefr.core.bands import Bands
from edgefr.core.errors import DeviceError, InputError, ModelError
from edgefr.core.reference import Reference
from edgefr.core.results import Analysis, Face, Prompt, Result, Timings
from edgefr.decide.decision import STALLED_SECONDS, Decision, Evidence, Limits, Moment, Outcome, Scored
from edgefr.decide.recorder import Conclusions
from edgefr.engine.pipeline import Pipeline
from edgefr.engine.quality import prompt_for
from edgefr.explain.masking import check_explainable, explain_attack, explain_match
from edgefr.explain.queue import Make
from edgefr.media.images import ImageLike, digest, is_flat, load_image, reduced

DEADLINE = 10.0
MAX_DEADLINE = 600.0
MAX_FRAMES = 50_000
MAX_LABEL = 200
MAX_TIMESTAMP = 1e12  # either side of 0: far past Unix time, and a difference of two still resolves a millisecond
FROZEN_SECONDS = 2.0
_SCENE_SIDE = 480  # of a frame that is kept as evidence, at most
EXPLAIN = ("flagged", "always", "never")


@dataclass(frozen=True)
class Step(Result):
    prompt: Prompt  # for the traveller
    face: Face | None  # for drawing a guide
    decision: Decision | None  # for the gate and the officer
    timings: Timings = field(default_factory=dict, repr=False, compare=False)  # of this frame


class Transaction:
    """Made by `Verifier.transaction`. Its clock starts at the first frame."""

    def __init__(
        self,
        pipeline: Pipeline,
        conclusions: Conclusions,
        reference: Reference,
        deadline: float,
        explain: str,
        bands: Bands,
        label: str,
    ) -> None:
        pack = pipeline.pack
        if pack.match_threshold is None or pack.attack_threshold is None:
            slot = "embedder" if pack.match_threshold is None else "PAD"
            raise ModelError(f"the {slot} of the pack {pack.name} has no calibrated threshold, so it cannot decide")
        if not isinstance(deadline, float | numbers.Real) or not 0 < deadline <= MAX_DEADLINE:
            raise InputError(f"expected a deadline over 0 and up to {MAX_DEADLINE:g} seconds, got {deadline!r}")
        if explain not in EXPLAIN:
            raise InputError(f"expected explain to be one of {', '.join(EXPLAIN)}, got {explain!r}")
        if (
            not isinstance(label, str)
            or len(label) > MAX_LABEL
            or re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", label)
        ):
            raise InputError(f"expected a label of one line of text, up to {MAX_LABEL} characters")
        if explain != "never":
            check_explainable(reference, bands)
        self.decision: Decision | None = None
        self.id = uuid.uuid4().hex  # its decision's, too
        self._pipeline, self._conclusions, self._reference, self._label = pipeline, conclusions, reference, label
        self.deadline, self._explain, self._bands = deadline, explain, bands
        limits = Limits(pack.match_threshold, pack.attack_threshold, pack.refer_margin)
        self._evidence = Evidence(reference.embedding, limits)
        self._lock = threading.RLock()
        self._start: float | None = None
        self._seconds = self._last_new = 0.0  # both from the start
        self._clock_read = 0.0  # the machine's time when the transaction's clock stood at `_seconds`
        self._seen = 0
        self._digests: set[bytes] = set()
        self._repeating = False
        self._latest = Analysis(*pipeline.labels)
        self._anchor: tuple[float, float] | None = None
        self._problems: Counter[str] = Counter()
        self._timings: Timings = {}

    def __enter__(self) -> Transaction:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.finish()
        else:
            self.fail("interrupted", str(error) or type(error).__name__)

    def push(self, frame: ImageLike, timestamp: float | None = None) -> Step:
        """`timestamp` is in seconds, for recorded frames; without it, the time is now.

        Once there is a decision, further frames are ignored.
        """
        if timestamp is not None and not (
            isinstance(timestamp, float | numbers.Real) and -MAX_TIMESTAMP <= timestamp <= MAX_TIMESTAMP
        ):
            raise InputError(f"expected a timestamp in seconds, within ±{MAX_TIMESTAMP:g}, got {timestamp!r}")
        with self._lock:
            earlier = self._latest
            if self.decision is None:
                self._take(load_image(frame), timestamp)
            prompt = prompt_for(self._latest.quality) if self.decision is None else self.decision.outcome.prompt
            return Step(
                prompt, self._latest.face, self.decision, {} if self._latest is earlier else self._latest.timings
            )

    def finish(self) -> Decision:
        """Decides on the frames so far, as the deadline or the end of a source does. Stale ones cannot accept."""
        with self._lock:
            if self.decision is not None:
                return self.decision
            if self._repeating and len(self._digests) == 1:
                return self._frozen()
            now = self._now()
            verdict = self._evidence.verdict(now, final=True)
            reasons = tuple(name for name, _ in self._problems.most_common())
            if self._evidence.usable and not self._evidence.latest_run(now):
                reasons = ("stale_frames", *reasons)
            elif self._evidence.usable or not reasons:
                reasons = ("too_few_frames", *reasons)
            return self._decide(*verdict or (Outcome.RETRY, reasons))

    def fail(self, reason: str, message: str) -> Decision:
        """Ends in `error`, unless there is a decision already."""
        with self._lock:
            return self._decide(Outcome.ERROR, (reason,), scrubbed(message)) if self.decision is None else self.decision

    def _now(self) -> Moment:
        """The clock runs on after the latest frame, even where that frame came with a timestamp."""
        return Moment(self._seconds + (time.monotonic() - self._clock_read), self._seen)

    def _take(self, frame: np.ndarray, timestamp: float | None) -> None:
        self._clock_read = time.monotonic()
        now = self._clock_read if timestamp is None else float(timestamp)
        self._start = now if self._start is None else self._start
        silence, self._seconds = now - self._start - self._seconds, max(self._seconds, now - self._start)
        if self._seconds > self.deadline or self._seen >= MAX_FRAMES:
            if timestamp is None and silence > STALLED_SECONDS:  # whoever those frames showed may have left
                self.fail("camera_fault", f"no frame came for {silence:.0f} seconds")
            self.finish()
            return
        self._seen += 1
        if (picture := digest(frame)) in self._digests:  # a repeat is no new evidence
            self._repeating = not is_flat(frame)
            if self._repeating and self._seconds - self._last_new >= FROZEN_SECONDS:
                self._frozen()
            return
        self._digests.add(picture)
        self._last_new, self._repeating = self._seconds, False
        try:
            self._latest = self._pipeline.analyze(frame, self._anchor)
        except (DeviceError, ModelError) as error:
            self.fail("device_fault", str(error))
            return
        self._note(self._latest, frame)
        if timestamp is not None:  # a recording's result does not depend on how fast the machine is
            self._clock_read = time.monotonic()
        if verdict := self._evidence.verdict(self._now(), final=False):
            self._decide(*verdict)

    def _note(self, analysis: Analysis, frame: np.ndarray) -> None:
        for stage, spent in analysis.timings.items():
            self._timings[stage] = round(self._timings.get(stage, 0) + spent, 3)
        if analysis.face is None or analysis.quality is None:
            self._problems["no_face"] += 1
            return
        self._anchor = analysis.face.centre
        self._problems.update(analysis.quality.problems + ("second_face",) * analysis.quality.crowded)
        scene = reduced(frame, _SCENE_SIDE).copy() if self._conclusions.keeps_evidence else None
        self._evidence.add(analysis, Moment(self._seconds, self._seen), scene)

    def _frozen(self) -> Decision:
        return self.fail("frozen_camera", "the camera repeats one identical frame")

    def _decide(self, outcome: Outcome, reasons: tuple[str, ...], error: str | None = None) -> Decision:
        evidence = self._evidence
        decision = Decision(
            outcome,
            reasons,
            evidence.match_score,
            evidence.attack_score,
            evidence.limits.match,
            evidence.limits.attack,
            evidence.count if evidence.attacked else len(evidence.usable),
            self._seen,
            self._seconds,
            *self._pipeline.labels,
            error=error,
            fmr=self._pipeline.pack.fmr(evidence.match_score),
            label=self._label,
            id=self.id,
            timings=dict(self._timings),
        )
        frame = None if outcome is Outcome.ERROR else evidence.typical()
        wanted = outcome.flagged if self._explain == "flagged" else self._explain == "always"
        make = self._explainer(frame.analysis) if frame and wanted else None
        pictures = self._pictures(frame) if frame and outcome.flagged else {}
        self.decision = self._conclusions.conclude(decision, make, pictures)
        return self.decision

    def _explainer(self, frame: Analysis) -> Make:
        assert frame.crop is not None
        if self._evidence.attacked:
            return partial(explain_attack, reference=self._reference, frame=frame, bands=self._bands)
        return partial(explain_match, reference=self._reference, probe=frame.crop, bands=self._bands)

    def _pictures(self, frame: Scored) -> dict[str, np.ndarray]:
        pictures = {"reference": self._reference.crop, "presented": frame.analysis.crop, "scene": frame.scene}
        return {name: picture for name, picture in pictures.items() if picture is not None}
