"""Keeps what the frames have shown of one traveller, and gives the rules their plain scores."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from edgefr.core.results import Analysis
from edgefr.decide.rules import Evidence, FrameScores, Moment, Standing
from edgefr.engine.attack_check import check_attack, has_more_to_check
from edgefr.engine.pipeline import Pipeline
from edgefr.engine.scores import similarity, unit
from edgefr.models.pack import Pack


class KeptFrame(NamedTuple):
    analysis: Analysis
    scene: np.ndarray | None  # the whole frame, reduced, if evidence is kept


class Traveller:
    def __init__(self, reference: np.ndarray | None, evidence: Evidence) -> None:
        """`reference` is the embedding that the traveller should match. A search gives it later."""
        self.evidence, self._reference = evidence, reference
        self._kept: dict[Moment, KeptFrame] = {}  # the frames that `evidence` holds the scores of
        self._embeddings: np.ndarray | None = None  # summed over the usable frames
        self.suspect_scene: np.ndarray | None = None  # the first frame that looked like an attack, reduced
        self._checked = 0  # how many of the usable frames have had the whole attack check

    def add(self, moment: Moment, frame: KeptFrame) -> None:
        """Takes a frame that shows a face of good quality."""
        analysis, earlier, crowded = frame.analysis, self._embeddings, self.evidence.crowded
        assert analysis.embedding is not None and analysis.attack_score is not None and analysis.quality is not None
        scores = FrameScores(
            moment,
            match=self._match(frame),
            attack=analysis.attack_score,
            continuity=1 if earlier is None else float(similarity(unit(earlier), analysis.embedding)),
            crowded=analysis.quality.crowded,
        )
        if scores.crowded and len(crowded) == crowded.maxlen:
            del self._kept[crowded[0].moment]
        self._kept[moment] = frame
        if self.evidence.add(scores):
            self._embeddings = analysis.embedding if earlier is None else earlier + analysis.embedding

    def _match(self, frame: KeptFrame) -> float:
        assert frame.analysis.embedding is not None
        return -1 if self._reference is None else float(similarity(self._reference, frame.analysis.embedding))

    def mean_embedding(self) -> np.ndarray | None:
        """The mean over the usable frames, whose product with a reference is the match score."""
        return None if self._embeddings is None else self._embeddings / len(self.evidence.usable)

    def compare_with(self, candidate: np.ndarray | None, standing: Standing) -> None:
        """Scores the frames against a search's best candidate, or against nobody if the gallery is empty."""
        earlier, self._reference = self._reference, candidate
        same = earlier is not None and candidate is not None and earlier.tobytes() == candidate.tobytes()
        self.evidence.rank(standing, None if same else lambda moment: self._match(self._kept[moment]))

    def needs_check(self, pack: Pack) -> bool:
        return self._checked < len(self.evidence.usable) and has_more_to_check(pack)

    def check(self, pipeline: Pipeline) -> None:
        """Gives the whole attack check to each usable frame that has not had it."""
        unchecked = self.evidence.usable[self._checked :]
        moments = [scores.moment for scores in unchecked]
        # If any of them is a picture of the holder, it is the one that looks most like the holder.
        likest = max(range(len(unchecked)), key=lambda index: unchecked[index].match)
        checked = check_attack(pipeline, [self._kept[moment].analysis for moment in moments], likest)
        for moment, analysis in zip(moments, checked, strict=True):
            assert analysis.attack_score is not None
            self._kept[moment] = self._kept[moment]._replace(analysis=analysis)
            self.evidence.revise(self._checked, analysis.attack_score)
            self._checked += 1

    def frame(self, scores: FrameScores) -> KeptFrame:
        """The frame that gave these scores."""
        return self._kept[scores.moment]
