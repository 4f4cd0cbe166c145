"""What happens between a verdict and its return: it is logged, and its explanation is queued."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from edgefr.audit.log import AuditLog
from edgefr.core.errors import LogError
from edgefr.core.results import Outcome, stopwatch
from edgefr.core.settings import Settings
from edgefr.core.version import __version__
from edgefr.decide.decision import Decision
from edgefr.explain.queue import Explainer, ExplanationQueue, QueuedExplanation
from edgefr.models.pack import Pack


class DecisionRecorder:
    def __init__(self, pack: Pack, settings: Settings, explanations: ExplanationQueue, log: AuditLog | None) -> None:
        self._log, self._explanations = log, explanations
        manifests = [model.manifest for model in pack.models]
        # What stands behind every decision, and goes into each record.
        self._basis = {
            "refer_margin": pack.refer_margin,
            "models": [{"role": item.role, "name": item.name, "sha256": item.sha256} for item in manifests],
            "settings": settings.to_dict(),
            "version": __version__,
        }

    @property
    def keeps_evidence(self) -> bool:
        return self._log is not None and self._log.evidence_days is not None

    def record(self, decision: Decision, explainer: Explainer | None, pictures: Mapping[str, np.ndarray]) -> Decision:
        """A decision that cannot be made durable becomes an `error`."""
        if self._log is not None:
            body = decision.to_dict(wait=False) | self._basis | {"explanation_status": explainer and "queued"}
            timings = dict(decision.timings)
            try:
                with stopwatch(timings, "log"):
                    self._log.add_decision(decision.id, body, pictures)
            except LogError as fault:
                reasons = ("log_fault", *decision.reasons)
                decision = replace(decision, outcome=Outcome.ERROR, reasons=reasons, error=str(fault))
                self._log.add_fault(decision.id, decision.to_dict(wait=False) | self._basis)
                return decision
            decision = replace(decision, timings=timings)
        return replace(decision, queued=self._explanations.submit(decision.id, explainer)) if explainer else decision


def log_explanation(log: AuditLog, queued: QueuedExplanation) -> None:
    found = queued.value.to_dict() if queued.value else None
    log.add_explanation(queued.decision, queued.status, found, queued.error)
