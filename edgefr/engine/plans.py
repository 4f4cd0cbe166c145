"""A plan says which stages run, and in what order. It is captured once, and then replayed in one call."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from edgefr.backends.base import Backend
from edgefr.core.recent import Recent
from edgefr.core.results import Timings
from edgefr.engine.health import Health
from edgefr.engine.stages import FindFace, FrameBuffers, Stage
from edgefr.ops.device import Device, Work

_KEPT = 16  # photos use up to 10 plans, and each shape of frame one or two


@dataclass(frozen=True)
class Plan:
    find_face: FindFace | None = None  # without it, the face is given
    glance: Stage | None = None  # after that, with a face or without
    then: tuple[Stage, ...] = ()  # one after another, if there is a face
    side_by_side: tuple[Stage, ...] = ()  # after those, the longest first


class PlanRunner:
    def __init__(self, backend: Backend, buffers: FrameBuffers, health: Health) -> None:
        self._backend, self._buffers, self._health = backend, buffers, health
        self._captured: Recent[Work] = Recent(_KEPT)
        self.timings: Timings = {}  # summed until it is cleared

    def run(self, plan: Plan) -> None:
        """When it returns, the plan's results are on the host."""
        # Not a method: a captured graph that held its owner would be freed only by the collector, at any moment.
        steps = partial(_enqueue, plan, self._backend.device, self._buffers, self.timings)
        replay = self._captured.get(plan, partial(self._backend.capture, steps))
        with self._health.timing():
            replay()
            self._backend.device.synchronize()


def _enqueue(plan: Plan, device: Device, buffers: FrameBuffers, timings: Timings) -> None:
    def run(stage: Stage) -> None:
        device.timed(timings, stage.name, stage.enqueue)

    def run_on_face() -> None:
        for stage in plan.then:
            run(stage)
        device.branches([partial(run, stage) for stage in plan.side_by_side])

    if plan.find_face is None:
        device.upload(buffers.face)
    else:
        device.upload(buffers.scene)
        run(plan.find_face)
    if plan.glance is not None:
        run(plan.glance)
    if plan.side_by_side:
        device.if_positive(buffers.face_count, run_on_face)
    device.download(buffers.results.whole if plan.side_by_side else buffers.face)
