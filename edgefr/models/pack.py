"""A pack names a detector, an embedder, PAD models, and the thresholds set for exactly those files."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, field

from edgefr.core.errors import ModelError
from edgefr.core.files import PathLike
from edgefr.models.manifest import (
    BUILTIN,
    FORMAT,
    Model,
    Record,
    Sha256,
    Share,
    Threshold,
    Typical,
    find_record,
    load_model,
    read_record,
    write_model,
    write_record,
)
from edgefr.models.store import models_folder, read_model

PAD_GROUPS = {"minifasnet": ["minifasnet-v2", "minifasnet-v1se"]}
_GROUP_THRESHOLD = 0.5  # for such a group used alone: its publisher's
# A built-in model that has been retrained, by its name and earlier hash, and the name that those weights have now.
_RENAMED = {
    ("lmfd-edge", "04ca4c57ab6aec2aa0466d759577b38de46831dfcd1ea2d4701f9f9c21e39449"): "lmfd-edge-0.2",
    ("lmfd-dinov2", "8b1ea981c85f0e9353b8e10f105dbed70ee316726e5639ba2f13c7eb094fc4e2"): "lmfd-dinov2-0.3",
}
_SLOW_WEIGHT = 0.6  # of the slow PAD models together: over the threshold, so that they can flag alone

# (FMR, threshold) by falling FMR: each threshold keeps to its FMR at the top of the 95% interval.
Bounds = tuple[tuple[Annotated[float, Meta(gt=0, le=1)], Annotated[float, Meta(ge=-1, le=2)]], ...]


class Calibration(Record, frozen=True):
    threshold: Threshold
    sha256: tuple[Sha256, ...]  # of the files that it was set for
    # The rest comes from `edgefr calibrate`.
    rates: dict[str, tuple[Share, Share, Share]] = field(
        default_factory=dict
    )  # at the threshold: each rate and its 95% interval
    data: str = ""  # how much it was set on
    curve: tuple[tuple[float, Annotated[float, Meta(gt=0, le=1)]], ...] = ()  # (score, FMR), by rising score
    typical: tuple[Typical, ...] = ()
    bounds: Bounds = ()  # for searches of a gallery

    def __post_init__(self) -> None:
        if list(self.curve) != sorted(self.curve, key=lambda point: point[0]):
            raise ValueError("the curve's scores must rise")
        if any(low[0] >= high[0] or low[1] < high[1] for high, low in pairwise(self.bounds)):
            raise ValueError("the bounds' rates must fall, and their thresholds rise")

    def fits(self, models: Sequence[Model]) -> bool:
        return sorted(self.sha256) == sorted(model.manifest.sha256 for model in models)


class PackFile(Record, frozen=True):
    """Models are built-in names, or folders relative to the pack's own."""

    format: int
    name: str
    detector: str
    embedder: str
    pad: Annotated[tuple[str, ...], Meta(min_length=1, max_length=8)]
    match: Calibration | None = None
    attack: Calibration | None = None
    refer_margin: Annotated[float, Meta(ge=0, lt=1)] = 0.05  # a score this close under `match` is referred


@dataclass(frozen=True)
class Pack:
    name: str
    detector: Model
    embedder: Model
    pad: tuple[Model, ...]  # `quick_pad`, and then `slow_pad`
    match: Calibration | None
    attack: Calibration | None
    refer_margin: float

    @property
    def models(self) -> tuple[Model, ...]:
        return (self.detector, self.embedder, *self.pad)

    @property
    def slow_pad(self) -> tuple[Model, ...]:
        """The PAD models on a large backbone. They run only on frames that decide, unless there are no others."""
        slow = tuple(filter(_is_slow, self.pad))
        return slow if len(slow) < len(self.pad) else ()

    @property
    def quick_pad(self) -> tuple[Model, ...]:
        """The PAD models that run on every frame."""
        return self.pad[: len(self.pad) - len(self.slow_pad)]

    def fused(self, scores: Sequence[Any]) -> Any:
        """One attack score from each PAD model's, or one array of them."""
        quick, slow = scores[: len(self.quick_pad)], scores[len(self.quick_pad) :]
        mean = sum(quick) / len(quick)
        return (1 - _SLOW_WEIGHT) * mean + _SLOW_WEIGHT * sum(slow) / len(slow) if slow else mean

    def fmr(self, score: float | None) -> float | None:
        """The share of the calibration's impostor pairs that score this high. Past them all, the least it can show."""
        if score is None or self.match is None or not self.match.curve:
            return None
        scores, rates = np.transpose(self.match.curve)
        return float(np.exp(np.interp(score, scores, np.log(rates))))

    def fmr_is_bound(self, score: float | None) -> bool:
        """Whether `score` is past every impostor pair of the calibration, so that `fmr` is only an upper bound."""
        return (
            score is not None and self.match is not None and bool(self.match.curve) and score > self.match.curve[-1][0]
        )

    def with_thresholds(self, match: float | None, attack: float | None, refer_margin: float | None) -> Pack:
        """The same pack, with each value that is given in place of its own."""

        def moved(own: Calibration | None, threshold: float | None, models: Sequence[Model]) -> Calibration | None:
            if threshold is None:
                return own
            hashes = tuple(model.manifest.sha256 for model in models)
            if own is None:
                return Calibration(threshold, hashes)
            return Calibration(threshold, hashes, curve=own.curve, typical=own.typical, bounds=own.bounds)

        return replace(
            self,
            match=moved(self.match, match, [self.embedder]),
            attack=moved(self.attack, attack, self.pad),
            refer_margin=self.refer_margin if refer_margin is None else refer_margin,
        )

    def typical(self, width: float, norm: str) -> Typical | None:
        """The site's own, or else the embedder's."""
        known = (self.match.typical if self.match else ()) + self.embedder.manifest.typical
        return next((item for item in known if (item.width, item.norm) == (width, norm)), None)

    @property
    def match_threshold(self) -> float | None:
        return self.match.threshold if self.match else None

    @property
    def attack_threshold(self) -> float | None:
        return self.attack.threshold if self.attack else None


def _is_slow(model: Model) -> bool:
    return model.manifest.backbone is not None


def load_pack(
    name: PathLike = "standard",
    *,
    detector: PathLike | None = None,
    embedder: PathLike | None = None,
    pad: PathLike | Sequence[PathLike] | None = None,
    models: PathLike | None = None,
) -> Pack:
    """Each given model replaces the pack's own, and the pack's threshold for that slot no longer applies."""
    path = find_record(name, "pack.json")
    record, folder = read_record(path, PackFile), models_folder(models)
    embedders = [load_model(record.embedder, "embedder", folder, path.parent)]
    pads = [load_model(item, "pad", folder, path.parent) for item in _pad_names(record)]
    for label, calibration, members in (("match", record.match, embedders), ("attack", record.attack, pads)):
        if calibration is not None and not calibration.fits(members):
            raise ModelError(f"{path}: its {label} threshold was set for other model files")

    title, finder = record.name, load_model(record.detector, "detector", folder, path.parent)
    if detector is not None:
        finder = load_model(detector, "detector", folder)
        title += f", detector {finder.manifest.name}"
    if embedder is not None:
        embedders = [load_model(embedder, "embedder", folder)]
        title += f", embedder {embedders[0].manifest.name}"
    if pad is not None:
        given = pad if isinstance(pad, Sequence) and not isinstance(pad, str) else [pad]
        pads = [load_model(item, "pad", folder) for entry in given for item in PAD_GROUPS.get(str(entry), [entry])]
        if not pads:
            raise ModelError("expected at least one PAD model, got none")
        title += f", pad {' + '.join(model.manifest.name for model in pads)}"
    return Pack(
        title,
        finder,
        embedders[0],
        tuple(sorted(pads, key=_is_slow)),
        _calibration(record.match, embedders),
        _calibration(record.attack, pads),
        record.refer_margin,
    )


def _pad_names(record: PackFile) -> list[str]:
    """A stored pack keeps the very weights that its threshold was set for."""
    hashes = record.attack.sha256 if record.attack else ()
    renamed = {name: now for (name, sha256), now in _RENAMED.items() if sha256 in hashes}
    return [renamed.get(name, name) for name in record.pad]


def _calibration(of_pack: Calibration | None, models: Sequence[Model]) -> Calibration | None:
    if of_pack is not None and of_pack.fits(models):
        return of_pack
    manifest, folders = models[0].manifest, sorted(model.folders[0] for model in models)
    if any(folders == sorted(BUILTIN.absolute() / name for name in group) for group in PAD_GROUPS.values()):
        return Calibration(_GROUP_THRESHOLD, tuple(model.manifest.sha256 for model in models))
    if len(models) == 1 and manifest.threshold is not None:
        return Calibration(manifest.threshold, (manifest.sha256,))
    return None


def save_pack(pack: Pack, folder: Path) -> None:
    """A folder that stands alone: built-in models by name, and copies of the others."""

    def entry(model: Model) -> str:
        manifest = model.manifest
        if model.folders[0].parent == BUILTIN.absolute():
            return model.folders[0].name
        name = f"{manifest.role}-{manifest.sha256[:12]}"
        write_model(folder / name, manifest, read_model(model))
        return name

    folder.mkdir(parents=True, exist_ok=True)
    names = entry(pack.detector), entry(pack.embedder), tuple(map(entry, pack.pad))
    record = PackFile(FORMAT, folder.resolve().name, *names, pack.match, pack.attack, pack.refer_margin)
    write_record(folder / "pack.json", record)
