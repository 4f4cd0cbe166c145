"""What happens between a verdict and its return: it is logged, and its explanation is queued."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from edgefr.audit.log import AuditLog, LogEntry
from edgefr.core.errors import LogError
from edgefr.core.results import Outcome, stopwatch
from edgefr.decide.decision import Decision, overruled
from edgefr.decide.lane import Lane
from edgefr.explain.queue import Explainer, ExplanationQueue, QueuedExplanation

Withdraw = Callable[[Decision], Decision | None]  # gives what takes the place of an accept that holds no more


class DecisionRecorder:
    """Records one lane's decisions."""

    def __init__(self, lane: Lane, explanations: ExplanationQueue, log: AuditLog | None) -> None:
        self.lane, self._log, self._explanations = lane, log, explanations

    @property
    def keeps_evidence(self) -> bool:
        return self._log is not None and self._log.evidence_days is not None

    def record(self, decision: Decision, pictures: Mapping[str, np.ndarray], withdraw: Withdraw) -> Decision:
        """Returns the decision as it stands once it is durable. One that cannot be made durable becomes an `error`.

        Writing may take long, so `withdraw` is asked before and after it.
        """
        if self._log is None:
            return withdraw(decision) or decision

        def correction() -> LogEntry | None:
            nonlocal decision
            if (withdrawn := withdraw(decision)) is None:
                return None
            decision = withdrawn
            return self._body(decision)

        timings = dict(decision.timings)
        try:
            with stopwatch(timings, "log"):
                self._log.add_decision(decision.id, self._body(decision), pictures, correction)
        except LogError as fault:
            decision = overruled(decision, Outcome.ERROR, ("log_fault", *decision.reasons), str(fault))
            self._log.add_fault(decision.id, self._body(decision))
            return decision
        return replace(decision, timings=timings)

    def explain_later(self, decision: Decision) -> None:
        """Starts the explanation of a decision that has been recorded, if it has one."""
        if decision.queued is not None:
            self._explanations.start(decision.queued)

    def queued(self, decision: str, explainer: Explainer) -> QueuedExplanation:
        return self._explanations.prepare(decision, explainer)

    def _body(self, decision: Decision) -> LogEntry:
        return decision.to_dict(wait=False) | self.lane.basis


def log_explanation(log: AuditLog, queued: QueuedExplanation) -> None:
    found = queued.value.to_dict() if queued.value else None
    log.add_explanation(queued.decision, queued.status, found, queued.error)
