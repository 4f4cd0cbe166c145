"""Where a verdict is made. It is a pure function of the frame records, the criteria and the time.

Every test is written so that NaN fails it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from edgefr.core.results import Outcome, Presence
from edgefr.core.settings import DecisionSettings
from edgefr.decide.records import FrameRecord, Moment, Role, Run, has_stayed, is_fresh
from edgefr.presence.sighting import Sighting

_LONGEST_WAIT = 600  # usable frames with no proof of presence, whatever the deadline. Each holds its crops


class Standing(NamedTuple):
    """What a search adds: the thresholds for the gallery's size, and how near the second candidate comes."""

    threshold: float  # in place of the match threshold
    rival_threshold: float  # at which the second candidate may be the traveller too
    supported: bool  # whether any data backs the threshold for a gallery this large
    runner_up: Any  # the second candidate's match score, or an array of them

    def has_rival(self, match: Any, margin: float) -> Any:
        """Whether the second candidate matches too, or is within `margin` of the first. It also takes arrays."""
        clear = (self.runner_up < self.rival_threshold) & (self.runner_up < match - margin)
        return clear ^ True


class Criteria(NamedTuple):
    """What the frames are judged by."""

    same_person: float  # the threshold for one face against another
    attack_threshold: float
    refer_margin: float  # a match score this close under `same_person` is referred
    settings: DecisionSettings
    standing: Standing | None = None  # of a search

    @property
    def match_threshold(self) -> float:
        return self.same_person if self.standing is None else self.standing.threshold

    def is_attack(self, score: float | None) -> bool:
        return score is not None and not score < self.attack_threshold

    def passes(self, frame: FrameRecord) -> bool:
        """Whether a frame passes both tests by itself, as far as is known. `judge` has it checked before it counts."""
        return frame.match >= self.match_threshold and frame.attack < self.attack_threshold

    def proof_in(self, frame: FrameRecord) -> Presence | None:
        """The frame's own proof that it shows the room, and not a picture that fills the view."""
        return frame.sighting.proof if self.settings.presence else "not_checked"

    def earns_accept(self, frame: FrameRecord) -> bool:
        return self.passes(frame) and self.proof_in(frame) is not None


class Verdict(NamedTuple):
    """It is about the oldest run."""

    outcome: Outcome
    reasons: tuple[str, ...] = ()


class Check(NamedTuple):
    """Give these frames the whole attack check, and ask again."""

    frames: tuple[FrameRecord, ...]


class Forget(NamedTuple):
    """This run has ended with no verdict, and showed no attack. Drop it, and ask again."""

    run: int


def judge(
    records: Sequence[FrameRecord], criteria: Criteria, now: Moment, final: bool
) -> Verdict | Check | Forget | None:
    """Judges the oldest run. `None` means that more frames are needed, and `final` that none will come."""
    if not records:
        return None
    run = Run.oldest(records)
    later = records[len(run.records) :]
    stayed = has_stayed(run.records[-1].moment, later[0].moment if later else now, criteria.settings)
    if later and stayed and len(run.scored) < criteria.settings.passing_frames:
        return Forget(records[0].run)  # a second face cut it short, and so few frames prove no attack
    ended = bool(later) or not stayed
    verdict = _alarm(run, criteria, final or ended)
    if verdict is None and not ended and not criteria.is_attack(run.expected_attack_score):
        verdict = _verdict_on_match(run, criteria, now, final)
    if verdict is None and not (final or ended):
        return _check_ahead(run, criteria)
    if unchecked := _unchecked_grounds(run, criteria, verdict):
        return Check(unchecked)
    return Forget(records[0].run) if verdict is None and ended else verdict


def _alarm(run: Run, criteria: Criteria, last_word: bool) -> Verdict | None:
    """An attack or a change of person, which come before any question of a match."""
    attacked = _looks_attacked(run, criteria)
    if run.other_person is not None:
        return Verdict(Outcome.REFER, ("suspected_attack", "change_of_person") if attacked else ("change_of_person",))
    if attacked and (last_word or len(run.scored) >= criteria.settings.earliest_flag):
        return Verdict(Outcome.REFER, ("suspected_attack",))
    return None


def _looks_attacked(run: Run, criteria: Criteria) -> bool:
    """In a long run, enough whole scores speak for themselves, whatever the other frames' quick ones say."""
    if criteria.is_attack(run.expected_attack_score):
        return True
    return criteria.is_attack(run.attack_score) and run.checked_count >= criteria.settings.earliest_flag


def _verdict_on_match(run: Run, criteria: Criteria, now: Moment, final: bool) -> Verdict | None:
    settings, match = criteria.settings, run.match_score
    needed = settings.passing_frames if final else settings.earliest_accept
    if match is None or not run.ends_alone or len(run.usable) < needed:
        return None
    doubt = _doubt_about_search(match, criteria)
    if match >= criteria.match_threshold and doubt is None:
        return _verdict_when_means_pass(run, criteria, now, final)
    if not final and len(run.usable) < settings.earliest_flag:
        return None
    if doubt is not None:
        return Verdict(Outcome.REFER, (doubt,))
    # In a search, whoever would be referred or accepted against that one reference is not rejected among many.
    if match >= criteria.same_person - criteria.refer_margin:
        return Verdict(Outcome.REFER, ("close_to_threshold",))
    return Verdict(Outcome.REJECT, ("different_person" if criteria.standing is None else "not_enrolled",))


def _doubt_about_search(match: float, criteria: Criteria) -> str | None:
    """The reason to leave a search to an officer, however well its best candidate matches."""
    if (standing := criteria.standing) is None:
        return None
    if not standing.supported:
        return "gallery_too_large"
    rivalled = match >= standing.rival_threshold and standing.has_rival(match, criteria.refer_margin)
    return "close_candidates" if rivalled else None


def _verdict_when_means_pass(run: Run, criteria: Criteria, now: Moment, final: bool) -> Verdict | None:
    """Means alone would pass a print of the holder mixed with a live stranger."""
    settings, latest = criteria.settings, run.usable[-1]
    if not is_fresh(latest.moment, now, settings):
        return None
    passing = [frame for frame in run.usable if criteria.passes(frame)]
    enough = len(passing) >= settings.passing_frames
    if enough and passing[-1] is latest:
        if not criteria.earns_accept(latest) or sum(map(criteria.earns_accept, passing)) < settings.passing_frames:
            return _verdict_without_presence(run, criteria, final)
        return Verdict(Outcome.ACCEPT) if final or latest.moment.frames == now.frames else None
    may_recover = enough and is_fresh(passing[-1].moment, now, settings)
    if final or (len(run.usable) >= settings.earliest_flag and not may_recover):
        return Verdict(Outcome.REFER, ("too_few_passing_frames",))
    return None


def _verdict_without_presence(run: Run, criteria: Criteria, final: bool) -> Verdict | None:
    """A crowd may hide the scene for a moment, so that gets some time. Standing still gets all the time there is."""
    last_word = final or len(run.usable) >= _LONGEST_WAIT
    waited = len(run.usable) >= criteria.settings.earliest_flag and _has_waited(run, criteria, run.usable[-1].moment)
    if _is_scene_hidden(run, criteria) and (last_word or waited):
        return Verdict(Outcome.REFER, ("scene_hidden",))
    return Verdict(Outcome.RETRY, ("no_movement",)) if last_word else None


def _is_scene_hidden(run: Run, criteria: Criteria) -> bool:
    latest = run.usable[-criteria.settings.earliest_flag :]
    return 2 * sum(frame.sighting is Sighting.SCENE_HIDDEN for frame in latest) >= len(latest)


def _has_waited(run: Run, criteria: Criteria, now: Moment) -> bool:
    return now.seconds - run.usable[0].moment.seconds >= criteria.settings.presence_seconds


def presence_of(run: Run, criteria: Criteria, verdict: Verdict) -> Presence | None:
    """The proof that a decision names: its latest frame's, unless too few frames had one."""
    lacking = {"scene_hidden", "no_movement"}.intersection(verdict.reasons)
    return criteria.proof_in(run.usable[-1]) if run.usable and not lacking else None


def needs_head_turn(run: Run, criteria: Criteria, now: Moment) -> bool:
    """Whether to ask for one. It reads no score, so the prompt gives none away."""
    settings = criteria.settings
    if not settings.presence or not run.usable or _is_scene_hidden(run, criteria):
        return False
    too_plain = sum(frame.sighting is Sighting.TOO_PLAIN for frame in run.usable) >= settings.earliest_flag
    return too_plain or _has_waited(run, criteria, now)


def _check_ahead(run: Run, criteria: Criteria) -> Check | None:
    """The frames that a verdict would rest on are checked as they come, while the camera makes the next.

    By default those are frames 3 to 5 of an accept, and 10 to 12 of a flag. One that waits for a proof of presence
    has those of a flag checked, and then no more until it comes, unless they look like an attack.
    """
    settings, latest = criteria.settings, run.records[-1]
    attacked = criteria.is_attack(run.expected_attack_score)
    if attacked or not criteria.passes(latest):
        due = len(run.scored) > settings.earliest_flag - settings.passing_frames
    elif criteria.is_attack(run.attack_score) and len(run.scored) >= settings.earliest_flag:
        due = True
    elif criteria.earns_accept(latest):
        due = len(run.usable) > settings.earliest_accept - settings.passing_frames
    else:
        due = settings.earliest_flag - settings.passing_frames < len(run.scored) <= settings.earliest_flag
    counts = run.ends_alone or (attacked and latest.role is Role.CROWDED)
    return Check((latest,)) if due and counts and not latest.checked else None


def _unchecked_grounds(run: Run, criteria: Criteria, verdict: Verdict | None) -> tuple[FrameRecord, ...]:
    """The frames that have to have the whole check before `verdict` is given, or the run is given up."""
    count = criteria.settings.passing_frames
    grounds = run.usable[-count:] + run.scored[-count:]
    if verdict is not None and verdict.outcome is Outcome.ACCEPT:
        grounds += [frame for frame in run.usable if criteria.earns_accept(frame)][-count:]
    if verdict is not None and "too_few_passing_frames" in verdict.reasons:
        grounds += [frame for frame in run.usable if frame.match >= criteria.match_threshold]
    if unchecked := {frame.moment: frame for frame in grounds if not frame.checked}:
        return tuple(unchecked.values())
    # The quick scores of the other frames may not outvote the whole ones.
    if criteria.is_attack(run.attack_score) == _looks_attacked(run, criteria):
        return ()
    return tuple(frame for frame in run.scored if not frame.checked)[-criteria.settings.earliest_flag :]
