"""Results as a person reads them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edgefr.decide.decision import Decision
    from edgefr.explain.influence import Explanation

_PRESENCE = {
    "scene": "the known scene was around the traveller",
    "movement": "the face moved against still surroundings",
    "head_turn": "the head turned",
    "not_checked": "not checked",
}


def score_text(name: str, score: float, threshold: float | None, fmr: float | None = None, bound: bool = False) -> str:
    text = f"{name} {score:.3f} ({'not calibrated' if threshold is None else f'threshold {threshold:.3g}'})"
    return text if fmr is None else f"{text}, FMR {'< ' if bound else ''}{100 * fmr:.3g}%"


def explanation_lines(explanation: Explanation) -> list[str]:
    top = max(band.absolute for band in explanation.bands) or 1
    rows = [
        f"{f'{band.low:g}-{band.high:g}':>9} {band.delta:+8.4f} {band.absolute:9.1%} {band.directed:+9.1%}  "
        + "#" * round(30 * band.absolute / top)
        for band in explanation.bands
    ]
    return [
        explanation.summary,
        *explanation.notes,
        f"{'cycles':>9} {'delta':>8} {'absolute':>9} {'directed':>9}",
        *map(str.rstrip, rows),
    ]


def decision_lines(decision: Decision) -> list[str]:
    reasons = ", ".join(reason.replace("_", " ") for reason in decision.reasons)
    lines = [f"{decision.outcome}: {reasons or 'bona fide, and ' + (decision.subject or 'the same person')}"]
    if decision.gallery is not None:
        lines.append(f"searched the {decision.gallery_size:,} entries of {decision.gallery}")
        lines += [f"  {item.score:6.3f} {item.subject}" for item in decision.candidates if decision.flagged]
    for order, person in zip(("first", "second"), decision.people, strict=False):
        lines.append(score_text(f"the {order} person's match score", person.match_score, decision.match_threshold))
    if decision.match_score is not None and not decision.people:
        lines.append(
            score_text(
                "match score", decision.match_score, decision.match_threshold, decision.fmr, decision.fmr_is_bound
            )
        )
    if decision.attack_score is not None:
        lines.append(score_text("attack score", decision.attack_score, decision.attack_threshold))
    if decision.presence is not None:
        lines.append(f"presence: {_PRESENCE[decision.presence]}")
    lines.append(f"{decision.frames_used} of {decision.frames_seen} frames used")
    return lines + (explanation_lines(decision.explanation) if decision.explanation else [])


def with_interval(value: float, interval: Sequence[float]) -> str:
    return f"{value:.2%} ({interval[0]:.2%} to {interval[1]:.2%})"


def group_lines(groups: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """One line of error rates for each group of people."""

    def rate(group: Mapping[str, Any], name: str) -> str:
        value = "no data" if group[name] is None else with_interval(group[name], group["intervals"][name])
        return f"{name.upper()} {value}"

    return [f"group {name}: {', '.join(rate(group, key) for key in group['trials'])}" for name, group in groups.items()]
