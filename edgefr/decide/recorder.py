"""What happens between a verdict and its return: it is logged, and its explanation is queued."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from edgefr.audit.log import AuditLog
from edgefr.core.errors import LogError
from edgefr.core.results import Outcome, stopwatch
from edgefr.decide.decision import Decision
from edgefr.decide.lane import Lane
from edgefr.explain.queue import Explainer, ExplanationQueue, QueuedExplanation


class DecisionRecorder:
    """Records one lane's decisions."""

    def __init__(self, lane: Lane, explanations: ExplanationQueue, log: AuditLog | None) -> None:
        self.lane, self._log, self._explanations = lane, log, explanations

    @property
    def keeps_evidence(self) -> bool:
        return self._log is not None and self._log.evidence_days is not None

    def record(self, decision: Decision, explainer: Explainer | None, pictures: Mapping[str, np.ndarray]) -> Decision:
        """A decision that cannot be made durable becomes an `error`."""
        if self._log is not None:
            body = decision.to_dict(wait=False) | self.lane.basis | {"explanation_status": explainer and "queued"}
            timings = dict(decision.timings)
            try:
                with stopwatch(timings, "log"):
                    self._log.add_decision(decision.id, body, pictures)
            except LogError as fault:
                reasons = ("log_fault", *decision.reasons)
                decision = replace(decision, outcome=Outcome.ERROR, reasons=reasons, error=str(fault), subject=None)
                self._log.add_fault(decision.id, decision.to_dict(wait=False) | self.lane.basis)
                return decision
            decision = replace(decision, timings=timings)
        return replace(decision, queued=self._explanations.submit(decision.id, explainer)) if explainer else decision


def log_explanation(log: AuditLog, queued: QueuedExplanation) -> None:
    found = queued.value.to_dict() if queued.value else None
    log.add_explanation(queued.decision, queued.status, found, queued.error)
