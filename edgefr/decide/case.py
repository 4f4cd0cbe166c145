"""What an officer is shown of a transaction: its pictures, the people in them, and an explanation of its verdict."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from edgefr.core.bands import Bands
from edgefr.core.reference import Reference
from edgefr.decide.decision import Person
from edgefr.decide.records import FrameRecord, Run
from edgefr.decide.rules import Criteria
from edgefr.engine.pipeline import Pipeline
from edgefr.explain import words
from edgefr.explain.influence import Explanation, Presented
from edgefr.explain.masking import explain_attack, explain_match
from edgefr.explain.regions import find_regions
from edgefr.models.pack import Pack
from edgefr.presence.empty_scene import EmptyScene
from edgefr.presence.sighting import Sighting


@dataclass(frozen=True)
class Case:
    reference: Reference | None  # a search may have no candidate
    frame: FrameRecord | None  # the one to explain
    pictures: Mapping[str, np.ndarray]  # of reference, presented, other, scene, pad_view and empty_scene
    people: tuple[Person, ...]  # both, after a change of person
    attacked: bool  # whether the attack score is the one to explain
    threshold: float  # of that score

    @classmethod
    def of(
        cls,
        run: Run,
        criteria: Criteria,
        reasons: tuple[str, ...],
        reference: Reference | None,
        pack: Pack,
        empty_scene: EmptyScene | None,
    ) -> Case:
        frame, attacked = _frame_to_explain(run, criteria, reasons)
        pictures = {"reference": reference.crop if reference else None}
        if frame is not None:
            pictures |= {"presented": frame.picture.analysis.crop, "scene": _scene_nearest(frame, run)}
        if frame is not None and attacked:
            crops = zip(pack.pad, frame.picture.analysis.pad_crops, strict=True)
            pictures["pad_view"] = next((crop for model, crop in crops if model.manifest.insight), None)
        if empty_scene is not None and "scene_hidden" in reasons:
            pictures["empty_scene"] = empty_scene.picture[..., None].repeat(3, axis=2)
        people: tuple[Person, ...] = ()
        if (second := run.other_person) is not None and (match := run.match_score) is not None:
            first = min(run.usable, key=lambda record: abs(record.match - match))
            names = ("other", "presented") if frame is second else ("presented", "other")
            pictures["other"] = (first if frame is second else second).picture.analysis.crop
            people = Person(match, len(run.usable), names[0]), Person(second.match, 1, names[1])
        return cls(
            reference,
            frame,
            {name: picture for name, picture in pictures.items() if picture is not None},
            people,
            attacked,
            criteria.attack_threshold if attacked else criteria.match_threshold,
        )

    @property
    def explainable(self) -> bool:
        return self.frame is not None and (self.attacked or self.reference is not None)

    def explain(
        self, pipeline: Pipeline, bands: Bands, where: int, reasons: tuple[str, ...], unusable: Mapping[str, float]
    ) -> Explanation:
        """Explains the score that decided. `unusable` is the share of the frames that had each quality problem."""
        assert self.frame is not None
        analysis = self.frame.picture.analysis
        if self.attacked:
            found = explain_attack(pipeline, self.reference, analysis, bands)
            found = replace(found, scene=self.pictures.get("scene", found.scene))
        else:
            assert self.reference is not None and analysis.crop is not None
            found = _explain_match(pipeline, self.reference, analysis.crop, bands)
            if where and found.reference is not None:
                found = replace(found, regions=find_regions(pipeline, found, where))
        if "empty_scene" in self.pictures:
            found = replace(found, scene=self.pictures.get("scene"), empty_scene=self.pictures["empty_scene"])
        people = tuple(Presented(self.pictures[person.picture], person.match_score) for person in self.people)
        # Scored again in a batch, a frame may round to the other side of the threshold. Its own score decided.
        score = self.frame.attack if self.attacked else self.frame.match
        found = replace(found, score=score, threshold=self.threshold, people=people)
        return replace(found, summary=words.summarise(found, reasons, unusable))


def _scene_nearest(frame: FrameRecord, run: Run) -> np.ndarray | None:
    """Not every record keeps its whole frame."""
    kept = [record for record in run.records if record.picture.scene is not None and record.role is frame.role]
    return min(kept, key=lambda record: abs(record.moment.frames - frame.moment.frames), default=frame).picture.scene


def _frame_to_explain(run: Run, criteria: Criteria, reasons: tuple[str, ...]) -> tuple[FrameRecord | None, bool]:
    """Returns a frame that agrees with the verdict, and whether its attack score is the one to explain.

    Of the frames on the mean's side of the threshold, it is the one nearest the mean.
    """
    attack, match = run.attack_score, run.match_score
    if attack is not None and criteria.is_attack(attack):
        suspects = [record for record in run.scored if record.checked and criteria.is_attack(record.attack)]
        return min(suspects or run.scored, key=lambda record: abs(record.attack - attack)), True
    if match is None:
        return None, False
    if "scene_hidden" in reasons:
        hidden = [record for record in run.usable if record.sighting is Sighting.SCENE_HIDDEN]
        return next((record for record in reversed(hidden) if criteria.passes(record)), hidden[-1]), False
    if "too_few_passing_frames" in reasons:
        failed = [record for record in run.usable if not criteria.passes(record)][-1]
        return failed, failed.match >= criteria.match_threshold
    # After a change of person, an officer needs to see whichever of the two is not the holder.
    if run.other_person is not None and run.other_person.match < match:
        return run.other_person, False
    matches = match >= criteria.match_threshold
    agreeing = [record for record in run.usable if (record.match >= criteria.match_threshold) == matches]
    return min(agreeing or run.usable, key=lambda record: abs(record.match - match)), False


def _explain_match(pipeline: Pipeline, reference: Reference, probe: np.ndarray, bands: Bands) -> Explanation:
    """A gallery's entry may have neither its picture nor these bands. Then they are removed from the probe alone."""
    if reference.crop is not None or bands in reference.masked:
        return explain_match(pipeline, reference, probe, bands)
    unmasked = np.tile(reference.embedding, (len(bands.ranges(reference.size)), 1))
    found = explain_match(pipeline, replace(reference, masked={bands: unmasked}), probe, bands)
    note = "The entry has no picture to remove these bands from, so they were removed from the presented face alone."
    return replace(found, notes=(note,), bands=tuple(replace(band, typical=None) for band in found.bands))
