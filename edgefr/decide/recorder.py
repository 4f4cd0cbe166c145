"""What happens between a verdict and its return: it is logged, and its explanation is queued."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from edgefr.audit.log import AuditLog
from edgefr.core.errors import LogError
from edgefr.core.results import stopwatch
from edgefr.decide.decision import Decision, Outcome
from edgefr.engine.pipeline import Pipeline
from edgefr.explain.queue import ExplanationQueue, Make, Pending


class Conclusions:
    def __init__(self, pipeline: Pipeline, log: AuditLog | None) -> None:
        self.log, self.explanations = log, ExplanationQueue(pipeline)
        manifests = [model.manifest for model in pipeline.pack.models]
        models = [{"role": item.role, "name": item.name, "sha256": item.sha256} for item in manifests]
        self._fixed = {"refer_margin": pipeline.pack.refer_margin, "models": models}
        if log is not None:
            self.explanations.listeners.append(partial(_log_explanation, log))

    @property
    def keeps_evidence(self) -> bool:
        return self.log is not None and self.log.evidence_days is not None

    def conclude(self, decision: Decision, make: Make | None, pictures: Mapping[str, np.ndarray]) -> Decision:
        """A decision that cannot be made durable becomes an `error`."""
        if self.log is not None:
            body = decision.to_dict(wait=False) | self._fixed | {"explanation_status": make and "queued"}
            timings = dict(decision.timings)
            try:
                with stopwatch(timings, "log"):
                    self.log.add_decision(decision.id, body, pictures)
            except LogError as fault:
                reasons = ("log_fault", *decision.reasons)
                decision = replace(decision, outcome=Outcome.ERROR, reasons=reasons, error=str(fault))
                self.log.add_fault(decision.id, decision.to_dict(wait=False) | self._fixed)
                return decision
            decision = replace(decision, timings=timings)
        return replace(decision, pending=self.explanations.submit(decision.id, make)) if make else decision

    def close(self) -> None:
        self.explanations.close()
        if self.log is not None:
            self.log.close()


def _log_explanation(log: AuditLog, pending: Pending) -> None:
    found = pending.value.to_dict() if pending.value else None
    log.add_explanation(pending.decision, pending.status, found, pending.error)
