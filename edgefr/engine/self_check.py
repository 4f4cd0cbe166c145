"""Before a GPU backend is trusted, it has to agree with the CPU on a real face."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path

import numpy as np

from edgefr.backends.choose import open_backend
from edgefr.core.bands import Bands
from edgefr.core.errors import DeviceError
from edgefr.core.results import Face
from edgefr.engine.health import Health
from edgefr.engine.pipeline import Pipeline
from edgefr.engine.scores import attack_scores, similarity
from edgefr.media.images import load_image

ASSETS = Path(__file__).parents[1] / "assets"
TOLERANCE = {"face position": 0.02, "embedding": 0.005, "attack score": 0.02, "masked embeddings": 0.005}
_ANY_FACE = Face((300, 70, 100, 120), ((330, 115), (370, 115), (350, 135), (335, 160), (365, 160)), 1, 1, 0)


def sample_frame() -> np.ndarray:
    """A portrait in a 640×480 frame."""
    return np.pad(load_image(ASSETS / "astronaut.jpg")[:480], ((0, 0), (128, 0), (0, 0)), mode="edge")


def try_failed_models(pipeline: Pipeline, health: Health) -> None:
    """Runs the sample through a frame's stages, and a piece of it through each network for crops that has a fault."""
    pipeline.try_frame_networks(sample := sample_frame(), _ANY_FACE)
    for model in [network.model for network in health.faults() if network.for_crops]:
        pipeline.run_crops(model, [sample[: model.crop.size, : model.crop.size]], quick=model in pipeline.pack.pad)


def differences(tested: Pipeline, trusted: Pipeline, slow_pad: bool = True) -> dict[str, float]:
    """Position in face widths, embeddings as 1 − cosine, and the attack score as it is.

    Without `slow_pad`, the slow PAD models are not loaded.
    """
    frame = sample_frame()
    ours, theirs = tested.analyze(frame), trusted.analyze(frame)
    if ours.face is None or theirs.face is None:
        raise DeviceError(
            f"{(tested if ours.face is None else trusted).origin['backend']} finds no face in the sample picture"
        )
    assert ours.embedding is not None and theirs.embedding is not None and theirs.crop is not None
    assert ours.attack_score is not None and theirs.attack_score is not None
    attack = [abs(ours.attack_score - theirs.attack_score)]
    for model, crop in zip(tested.pack.pad if slow_pad else tested.pack.quick_pad, theirs.pad_crops, strict=False):
        # Upside down, so that a model which calls everything bona fide does not pass.
        first, second = (
            attack_scores(model, side.run_crops(model, [crop[::-1]], quick=True)) for side in (tested, trusted)
        )
        attack.append(float(np.abs(first - second).max()))
    masked = similarity(*(side.embed([theirs.crop], Bands()) for side in (tested, trusted)))
    return {
        "face position": float(np.abs(np.subtract(ours.face.box, theirs.face.box)).max() / theirs.face.box[2]),
        "embedding": 1 - float(similarity(ours.embedding, theirs.embedding)),
        "attack score": max(attack),
        "masked embeddings": 1 - float(masked.min()),
    }


def check_against_cpu(tested: Pipeline, threads: int | None, slow_pad: bool) -> None:
    with closing(open_backend("cpu", threads=threads, precision="fp32")) as backend:
        check_agreement(tested, Pipeline(tested.pack, backend, tested.settings), slow_pad)


def check_agreement(tested: Pipeline, trusted: Pipeline, slow_pad: bool = True) -> None:
    for name, difference in differences(tested, trusted, slow_pad).items():
        if not difference <= TOLERANCE[name]:
            raise DeviceError(
                f"{tested.origin['backend']} is refused: its {name} differs from the CPU's by {difference:.3g}, "
                f"and {TOLERANCE[name]} is allowed"
            )
