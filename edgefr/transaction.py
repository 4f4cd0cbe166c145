"""One traveller against one reference: frames in, prompts and one decision out."""

from __future__ import annotations

import math
import numbers
import threading
import time
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import xxhash

from edgefr.decision import Decision, Evidence, Limits, Outcome
from edgefr.errors import DeviceError, InputError, ModelError
from edgefr.explain.influence import Explanation
from edgefr.explain.masking import check_explainable, explain_attack, explain_match
from edgefr.images import ImageLike, load_image
from edgefr.ops.bands import Bands
from edgefr.pipeline import Pipeline
from edgefr.quality import prompt_for
from edgefr.reference import Reference
from edgefr.results import Analysis, Face, Prompt, Result

DEADLINE = 10.0
MAX_DEADLINE = 600.0
FROZEN_SECONDS = 2.0
EXPLAIN = ("flagged", "always", "never")


@dataclass(frozen=True)
class Step(Result):
    prompt: Prompt  # for the traveller
    face: Face | None  # for drawing a guide
    decision: Decision | None  # for the gate and the officer


class Transaction:
    """Made by `Verifier.transaction`. Its clock starts at the first frame."""

    def __init__(self, pipeline: Pipeline, reference: Reference, deadline: float, explain: str, bands: Bands) -> None:
        pack = pipeline.pack
        if pack.match_threshold is None or pack.attack_threshold is None:
            slot = "embedder" if pack.match_threshold is None else "PAD"
            raise ModelError(f"the {slot} of the pack {pack.name} has no calibrated threshold, so it cannot decide")
        if not isinstance(deadline, float | numbers.Real) or not 0 < deadline <= MAX_DEADLINE:
            raise InputError(f"expected a deadline over 0 and up to {MAX_DEADLINE:g} seconds, got {deadline!r}")
        if explain not in EXPLAIN:
            raise InputError(f"expected explain to be one of {', '.join(EXPLAIN)}, got {explain!r}")
        if explain != "never":
            check_explainable(reference, bands)
        self.decision: Decision | None = None
        self._pipeline, self._reference = pipeline, reference
        self._deadline, self._explain, self._bands = deadline, explain, bands
        limits = Limits(pack.match_threshold, pack.attack_threshold, pack.refer_margin)
        self._evidence = Evidence(reference.embedding, limits)
        self._lock = threading.RLock()
        self._start: float | None = None
        self._seconds = self._last_new = 0.0  # both from the start
        self._seen = 0
        self._digests: set[bytes] = set()
        self._repeating = False
        self._latest = Analysis(*pipeline.labels)
        self._anchor: tuple[float, float] | None = None
        self._problems: Counter[str] = Counter()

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
        if timestamp is not None and not (isinstance(timestamp, float | numbers.Real) and math.isfinite(timestamp)):
            raise InputError(f"expected a timestamp in seconds, got {timestamp!r}")
        with self._lock:
            if self.decision is None:
                self._take(load_image(frame), time.monotonic() if timestamp is None else float(timestamp))
            prompt = prompt_for(self._latest.quality) if self.decision is None else self.decision.outcome.prompt
            return Step(prompt, self._latest.face, self.decision)

    def finish(self) -> Decision:
        """Decides on the frames so far, as the deadline or the end of a source does."""
        with self._lock:
            if self.decision is not None:
                return self.decision
            if self._repeating and len(self._digests) == 1:
                return self._frozen()
            verdict = self._evidence.verdict(final=True)
            reasons = tuple(name for name, _ in self._problems.most_common())
            if self._evidence.usable or not reasons:
                reasons = ("too_few_frames", *reasons)
            return self._decide(*verdict or (Outcome.RETRY, reasons))

    def fail(self, reason: str, message: str) -> Decision:
        """Ends in `error`, unless there is a decision already."""
        with self._lock:
            return self._decide(Outcome.ERROR, (reason,), message) if self.decision is None else self.decision

    def _take(self, frame: np.ndarray, now: float) -> None:
        self._start = now if self._start is None else self._start
        self._seconds = max(self._seconds, now - self._start)
        if self._seconds > self._deadline:
            self.finish()
            return
        self._seen += 1
        digest = xxhash.xxh3_128_digest(frame.data)
        if digest in self._digests:
            # A repeat is no new evidence. A live sensor repeats itself only when it is black or saturated.
            self._repeating = bool(np.ptp(frame[::8, ::8], axis=(0, 1)).any())
            if self._repeating and self._seconds - self._last_new >= FROZEN_SECONDS:
                self._frozen()
            return
        self._digests.add(digest)
        self._last_new, self._repeating = self._seconds, False
        try:
            self._latest = self._pipeline.analyze(frame, self._anchor)
        except (DeviceError, ModelError) as error:
            self.fail("device_fault", str(error))
            return
        self._note(self._latest)
        if verdict := self._evidence.verdict(final=False):
            self._decide(*verdict)

    def _note(self, analysis: Analysis) -> None:
        if analysis.face is None or analysis.quality is None:
            self._problems["no_face"] += 1
            return
        self._anchor = analysis.face.centre
        self._problems.update(analysis.quality.problems + ("second_face",) * analysis.quality.crowded)
        self._evidence.add(analysis)

    def _frozen(self) -> Decision:
        return self.fail("frozen_camera", "the camera repeats one identical frame")

    def _decide(self, outcome: Outcome, reasons: tuple[str, ...], error: str | None = None) -> Decision:
        evidence = self._evidence
        pack, backend = self._pipeline.labels
        decision = Decision(
            outcome,
            reasons,
            evidence.match_score,
            evidence.attack_score,
            evidence.limits.match,
            evidence.limits.attack,
            len(evidence.frames if evidence.attacked else evidence.usable),
            self._seen,
            self._seconds,
            pack,
            backend,
            error,
            self._pipeline.pack.fmr(evidence.match_score),
        )
        wanted = outcome.flagged if self._explain == "flagged" else self._explain == "always"
        if wanted and outcome is not Outcome.ERROR:
            try:
                decision = replace(decision, explanation=self._explanation())
            except (DeviceError, ModelError) as fault:
                decision = replace(
                    decision, outcome=Outcome.ERROR, reasons=("device_fault", *reasons), error=str(fault)
                )
        self.decision = decision
        return decision

    def _explanation(self) -> Explanation | None:
        frame = self._evidence.typical()
        if frame is None or frame.crop is None:
            return None
        if self._evidence.attacked:
            return explain_attack(self._pipeline, self._reference, frame, self._bands)
        return explain_match(self._pipeline, self._reference, frame.crop, self._bands)
