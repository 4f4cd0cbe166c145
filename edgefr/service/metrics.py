"""Prometheus metrics."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from edgefr.core.results import Outcome, Timings
from edgefr.decide.decision import Decision
from edgefr.explain.queue import QueuedExplanation, Status

_BUCKETS = (0.00025, 0.0005, 0.001, 0.002, 0.004, 0.008, 0.016, 0.033, 0.066, 0.125, 0.25, 0.5, 1, 2, 5)
_RECENT = 200  # transactions in the alarm rate


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"edgefr_{name}", text, labels, registry=registry)

        self._stages = Histogram(
            "edgefr_stage_seconds", "Time in a stage", ["stage"], buckets=_BUCKETS, registry=registry
        )
        self._decisions = counter("decisions", "Transactions that ended", "outcome")
        self._checks = counter("pad_checks", "Transactions with an attack score")
        self._alarms = counter("pad_alarms", "Transactions that ended as a suspected attack")
        self._explanations = counter("explanations", "Explanations of decisions", "status")
        self._refusals = counter("http_errors", "Answers with a status of 400 or more", "status")
        self._recent: deque[bool] = deque(maxlen=_RECENT)
        self.watch("pad_alarm_rate", f"Alarms in the last {_RECENT} checks", self._alarm_rate)
        # A series that appears only with its first event hides that event from rate().
        for outcome in Outcome:
            self._decisions.labels(outcome.value)
        for status in set(get_args(Status)) - {"queued"}:
            self._explanations.labels(status)

    def watch(self, name: str, text: str, value: Callable[[], float]) -> None:
        Gauge(f"edgefr_{name}", text, registry=self.registry).set_function(value)

    def _alarm_rate(self) -> float:
        recent = self._recent.copy()
        return sum(recent) / max(1, len(recent))

    def stages(self, timings: Timings) -> None:
        for stage, milliseconds in timings.items():
            self._stages.labels(stage).observe(milliseconds / 1000)

    def decision(self, decision: Decision) -> None:
        self._decisions.labels(decision.outcome.value).inc()
        self.stages({stage: spent for stage, spent in decision.timings.items() if stage == "log"})
        if decision.attack_score is not None and decision.outcome is not Outcome.ERROR:
            self._recent.append(alarm := "suspected_attack" in decision.reasons)
            self._checks.inc()
            self._alarms.inc(alarm)

    def explanation(self, queued: QueuedExplanation) -> None:
        self._explanations.labels(queued.status).inc()
        if queued.status == "done":
            self.stages({"explain": 1000 * queued.seconds})

    def refusal(self, status: int) -> None:
        self._refusals.labels(status).inc()
