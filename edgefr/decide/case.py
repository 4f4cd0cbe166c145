"""What an officer is shown of a transaction: its pictures, the people in them, and an explanation of its verdict."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from edgefr.core.bands import Bands
from edgefr.core.reference import Reference
from edgefr.core.results import Analysis
from edgefr.decide.decision import Person
from edgefr.decide.traveller import Traveller
from edgefr.engine.pipeline import Pipeline
from edgefr.explain import words
from edgefr.explain.influence import Explanation, Presented
from edgefr.explain.masking import explain_attack, explain_match
from edgefr.explain.regions import find_regions


@dataclass(frozen=True)
class Case:
    reference: Reference | None  # a search may have no candidate
    frame: Analysis | None  # the one to explain
    pictures: Mapping[str, np.ndarray]  # of reference, presented, other and scene, those that there are
    people: tuple[Person, ...]  # both, after a change of person
    attacked: bool
    threshold: float  # of the score to explain

    @classmethod
    def of(cls, traveller: Traveller, reference: Reference | None) -> Case:
        evidence, typical = traveller.evidence, traveller.evidence.typical()
        frame = None if typical is None else traveller.frame(typical)
        pictures = {"reference": reference.crop if reference else None}
        if frame is not None:
            scene = traveller.suspect_scene if frame.scene is None and evidence.attacked else frame.scene
            pictures |= {"presented": frame.analysis.crop, "scene": scene}
        people: tuple[Person, ...] = ()
        if (second := evidence.stranger) is not None and (match := evidence.match_score) is not None:
            first = min(evidence.usable, key=lambda scores: abs(scores.match - match))
            names = ("other", "presented") if typical is second else ("presented", "other")
            pictures["other"] = traveller.frame(first if typical is second else second).analysis.crop
            people = Person(match, len(evidence.usable), names[0]), Person(second.match, 1, names[1])
        return cls(
            reference,
            frame and frame.analysis,
            {name: picture for name, picture in pictures.items() if picture is not None},
            people,
            evidence.attacked,
            evidence.thresholds.attack if evidence.attacked else evidence.thresholds.match,
        )

    @property
    def explainable(self) -> bool:
        return self.frame is not None and (self.attacked or self.reference is not None)

    def explain(
        self, pipeline: Pipeline, bands: Bands, where: int, reasons: tuple[str, ...], unusable: Mapping[str, float]
    ) -> Explanation:
        """Explains the score that decided. `unusable` is the share of the frames that had each quality problem."""
        assert self.frame is not None and self.frame.crop is not None
        if self.attacked:
            found = explain_attack(pipeline, self.reference, self.frame, bands)
            found = replace(found, scene=self.pictures.get("scene", found.scene))
        else:
            assert self.reference is not None
            found = _explain_match(pipeline, self.reference, self.frame.crop, bands)
            if where and found.reference is not None:
                found = replace(found, regions=find_regions(pipeline, found, where))
        people = tuple(Presented(self.pictures[person.picture], person.match_score) for person in self.people)
        found = replace(found, threshold=self.threshold, people=people)
        return replace(found, summary=words.summarise(found, reasons, unusable))


def _explain_match(pipeline: Pipeline, reference: Reference, probe: np.ndarray, bands: Bands) -> Explanation:
    """A gallery's entry may have neither its picture nor these bands. Then they are removed from the probe alone."""
    if reference.crop is not None or bands in reference.masked:
        return explain_match(pipeline, reference, probe, bands)
    unmasked = np.tile(reference.embedding, (len(bands.ranges(reference.size)), 1))
    found = explain_match(pipeline, replace(reference, masked={bands: unmasked}), probe, bands)
    note = "The entry has no picture to remove these bands from, so they were removed from the presented face alone."
    return replace(found, notes=(note,), bands=tuple(replace(band, typical=None) for band in found.bands))
