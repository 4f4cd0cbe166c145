"""Finds out, frame by frame, which entry of a gallery a transaction's traveller should be compared with."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from edgefr.core.errors import GalleryError, InputError
from edgefr.core.reference import Reference
from edgefr.decide.decision import Decision
from edgefr.decide.frame_list import match_of
from edgefr.decide.lane import Lane
from edgefr.decide.records import FrameRecord, Moment, Run
from edgefr.decide.rules import Standing
from edgefr.gallery.gallery import Found, Gallery
from edgefr.gallery.thresholds import search_thresholds


class Search:
    """One traveller's search. The best candidate takes the place that the reference has in a verification."""

    def __init__(self, gallery: Gallery, lane: Lane) -> None:
        self.gallery, self._embedder = gallery, lane.pack.embedder.manifest.sha256
        gallery.check_embedder(self._embedder)
        fpir = lane.settings.gallery.max_fpir
        self._thresholds = cache(partial(search_thresholds, self._embedder, lane.pack.match, fpir=fpir))  # by size
        self.found = Found((), len(gallery))
        self.reference: Reference | None = None  # the best candidate's, once there is a verdict
        self._ranked: list[Moment] | None = None  # the frames of the last search

    def standing(self) -> Standing:
        """Returns what the rules need to know of the latest search."""
        candidates = self.found.candidates
        return Standing(*self._thresholds(self.found.size), runner_up=candidates[1].score if candidates[1:] else -1)

    def rank(self, run: Run, final: bool) -> None:
        """Searches if the run has a new usable frame, or none will come.

        A mean of cosines is the product with the mean embedding, so one search ranks the entries by their match score.
        """
        frames = [record.moment for record in run.usable]
        if frames == self._ranked and not final:
            return
        query = run.mean_embedding()
        try:
            if query is None:
                self.found = Found((), self.found.size)
            else:
                self.found = self.gallery.search(query, embedder=self._embedder, erase_expired=False)
        except InputError as error:  # it was empty, and has since been filled by another embedder
            raise GalleryError(str(error)) from error
        self._ranked = frames

    def scored(self, records: Sequence[FrameRecord]) -> list[FrameRecord]:
        """Returns the records with their scores against the best candidate."""
        best = self.found.embedding
        return [replace(record, match=match_of(record.picture.analysis, best)) for record in records]

    def fetch_reference(self) -> bool:
        """Reads the best candidate's reference. Returns False if that entry has gone since the search."""
        try:
            self.reference = None
            if self.found.candidates:
                best = self.found.candidates[0].subject
                self.reference = self.gallery.reference(best, self.found.token, erase_expired=False)
        except InputError:
            self._ranked = None
            return False
        return True

    def completed(self, decision: Decision) -> Decision:
        """Returns the decision with what was searched, and who was found."""
        candidates = self.found.candidates if decision.accepted or decision.flagged else ()
        subject = candidates[0].subject if decision.accepted else None
        if not self.found.candidates:  # nobody was compared
            decision = replace(decision, match_score=None, fmr=None, fmr_is_bound=False)
        return replace(
            decision, gallery=self.gallery.name, gallery_size=self.found.size, subject=subject, candidates=candidates
        )
