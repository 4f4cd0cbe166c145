"""A transaction's one list of frame records. It gives each new frame its run and its role."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from edgefr.core.results import Analysis, stopwatch
from edgefr.decide.records import FrameRecord, Moment, Picture, Role, Run, SecondFace, has_stayed, is_fresh
from edgefr.decide.rules import Criteria
from edgefr.engine.scores import similarity, unit
from edgefr.presence.witness import Witness

_CROWDED_KEPT = 32  # the latest crowded frames. Other frames lead to a verdict, and so do not pile up
_SCENES_KEPT = 12  # whole frames of the first records, and as many of the latest


def match_of(analysis: Analysis, reference: np.ndarray | None) -> float:
    assert analysis.embedding is not None
    return -1 if reference is None else float(similarity(reference, analysis.embedding))


class FrameList:
    def __init__(
        self, reference: np.ndarray | None, criteria: Criteria, quick_is_whole: bool, witness: Witness | None
    ) -> None:
        """`reference` is the embedding to match. With `quick_is_whole`, the attack check has nothing more to add.

        There is no `witness` if presence is not checked.
        """
        self._witness = witness
        self.records: list[FrameRecord] = []
        self.has_forgotten = False  # whether any usable frame has been forgotten
        self._reference, self._criteria, self._quick_is_whole = reference, criteria, quick_is_whole

    def add(self, moment: Moment, picture: Picture) -> FrameRecord | None:
        """Takes any new frame, and returns its record. An empty one gets none, nor a poor one that is not crowded."""
        analysis, quality = picture.analysis, picture.analysis.quality
        if quality is None or (quality.problems and not quality.crowded):
            return None
        second_face = self._second_face(moment, seen=quality.crowded)
        alone = not quality.crowded and self._has_left(second_face, moment)
        run = self._run_of(moment, alone)
        if alone:
            role = Role.USABLE if self._is_same_person(run, analysis) else Role.OTHER_PERSON
        else:  # the followed "face" may be a hand, so it proves no change of person either
            role = Role.CROWDED_AND_POOR if quality.problems else Role.CROWDED
        quick = math.nan if analysis.attack_score is None else analysis.attack_score
        whole = quick if self._quick_is_whole else None
        match = match_of(analysis, self._reference)
        record = FrameRecord(moment, run, role, match, quick, whole, second_face, picture=picture)
        if self._witness is not None and role is Role.USABLE:
            with stopwatch(analysis.timings, "presence"):
                record = replace(record, sighting=self._witness.sight(analysis, run, moment.seconds))
        self._make_room()
        self.records.append(record)
        return record

    def fill_in(self, frames: Iterable[FrameRecord], checked: Iterable[Analysis]) -> None:
        """Gives each of `frames` the result of its own whole attack check."""
        results = {frame.moment: analysis for frame, analysis in zip(frames, checked, strict=True)}
        for index, record in enumerate(self.records):
            if (analysis := results.get(record.moment)) is not None:
                assert analysis.attack_score is not None
                picture = record.picture._replace(analysis=analysis)
                self.records[index] = replace(record, whole_attack=analysis.attack_score, picture=picture)

    def forget(self, run: int) -> None:
        self.has_forgotten |= any(record.run == run and record.role is Role.USABLE for record in self.records)
        self.records = [record for record in self.records if record.run != run]

    def _second_face(self, now: Moment, seen: bool) -> SecondFace | None:
        earlier = self.records[-1].second_face if self.records else None
        if earlier is not None and not is_fresh(earlier.last_seen, now, self._criteria.settings):
            earlier = None
        return SecondFace(now, 1 + (earlier.sightings if earlier else 0)) if seen else earlier

    def _has_left(self, second_face: SecondFace | None, now: Moment) -> bool:
        """A detector misses a face now and then. So no accept comes until it has been unseen as often as it was seen.

        An accept's own frames count towards that, so a hand that was once taken for a face costs only a new run.
        """
        if second_face is None:
            return True
        unseen = now.frames - second_face.last_seen.frames
        return unseen + self._criteria.settings.passing_frames > second_face.sightings

    def _run_of(self, moment: Moment, alone: bool) -> int:
        """A run is named after its first frame. Whoever is left after a crowd starts a new one."""
        if not self.records:
            return moment.frames
        last = self.records[-1]
        after_crowd = alone and last.crowded
        goes_on = has_stayed(last.moment, moment, self._criteria.settings) and not after_crowd
        return last.run if goes_on else moment.frames

    def _is_same_person(self, run: int, analysis: Analysis) -> bool:
        earlier = Run(tuple(record for record in self.records if record.run == run)).mean_embedding()
        return earlier is None or match_of(analysis, unit(earlier)) >= self._criteria.same_person

    def _make_room(self) -> None:
        """The next record will say all that a poor one before it does."""
        if self.records and self.records[-1].role is Role.CROWDED_AND_POOR:
            self.records.pop()
        crowded = [index for index, record in enumerate(self.records) if record.role is Role.CROWDED]
        if len(crowded) >= _CROWDED_KEPT:
            del self.records[crowded[0]]
        if len(self.records) >= 2 * _SCENES_KEPT and (old := self.records[-_SCENES_KEPT]).picture.scene is not None:
            self.records[-_SCENES_KEPT] = replace(old, picture=old.picture._replace(scene=None))
