"""What a benchmark is given. Each thing is made when it is first asked for, and then kept."""

from __future__ import annotations

import functools
import itertools
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import edgefr
from bench import peers
from bench.processes import Service
from bench.timing import Call, Case, Make
from edgefr.backends.base import describe
from edgefr.backends.choose import HELD_BACK, choose, open_backend
from edgefr.graph.loading import load_graph
from edgefr.media.images import encode_image
from edgefr.media.sources import read_frames
from edgefr.models.manifest import Model
from edgefr.models.pack import Pack, load_pack
from edgefr.models.store import locate
from edgefr.ops.instructions import usable_instructions
from edgefr.tools.demo import HOLDER, simulated_camera

Backend = tuple[str, str]  # a device and a name
PAD = "minifasnet"  # of the rows that have an alternative, which has no other PAD
kept = functools.cache  # a Setup lasts as long as the process


@dataclass(frozen=True, eq=False)
class Setup:
    seconds: float  # for each side of each row
    source: str | None  # of frames; the demo's simulated camera if none
    backends: tuple[Backend, ...]  # the first one also serves the command line and HTTP
    repeats: int = 100  # of a GPU kernel in one graph, so that the graph's launch is not what is timed
    resources: ExitStack = field(default_factory=ExitStack)
    opened: list[edgefr.Verifier] = field(default_factory=list)

    @property
    def devices(self) -> set[str]:
        return {device for device, _ in self.backends}

    @property
    def options(self) -> list[str]:
        return ["--device", self.backends[0][0], "--backend", self.backends[0][1]]

    @property
    def instructions(self) -> str:
        return HELD_BACK.get(self.backends[0][1], usable_instructions()[0])

    def precision(self, case: Case) -> str:
        """Of our networks, as results name it."""
        assert not any("+" in each.backend for each in self.opened), "a network was left to a library, in fp32"
        with closing(open_backend(*case.backend or self.backends[0], precision=case.precision)) as backend:
            name = case.ran_on() if case.ran_on else describe(backend, quick=case.quick)
        return re.search(r"int\d+|fp\d+|$", name)[0] or "fp32"

    @property
    def has_http(self) -> bool:
        return find_spec("fastapi") is not None

    def frames(self, width: int = 640, height: int = 480, count: int = 14) -> list[np.ndarray]:
        if self.source is None:
            pictures = simulated_camera(HOLDER, count)
        else:
            pictures = (frame.data for frame, _ in read_frames(self.source))
        return [_fitted(picture, width, height) for picture in itertools.islice(pictures, count)]

    @functools.cached_property
    def folder(self) -> Path:
        """Shared with the processes that measure memory, so that their peak is not that of making inputs."""
        if "EDGEFR_BENCH_FOLDER" not in os.environ:
            os.environ["EDGEFR_BENCH_FOLDER"] = self.resources.enter_context(tempfile.TemporaryDirectory())
        return Path(os.environ["EDGEFR_BENCH_FOLDER"])

    def files(self, width: int = 640, height: int = 480, count: int = 14) -> list[Path]:
        """JPEG frames, in a folder of their own."""
        folder = self.folder / f"{width}-{count}"
        paths = [folder / f"{index}.jpg" for index in range(count)]
        if not folder.exists():
            folder.mkdir()
            for path, frame in zip(paths, self.frames(width, height, count), strict=True):
                path.write_bytes(encode_image(frame, "JPEG"))
        return paths

    @functools.cached_property
    def pack(self) -> Pack:
        return load_pack(pad=PAD)

    @kept
    def verifier(self, backend: Backend | None = None, pad: Any = PAD, **options: Any) -> edgefr.Verifier:
        """With `pad=None` it has its pack's own PAD models."""
        device, name = backend or self.backends[0]
        self.opened.append(self.resources.enter_context(edgefr.Verifier(device, backend=name, pad=pad, **options)))
        return self.opened[-1]

    @kept
    def service(self, pad: str | None = PAD) -> Service:
        (folder := self.folder / f"service with {pad}").mkdir(exist_ok=True)
        return self.resources.enter_context(Service([*self.options, *(["--pad", pad] if pad else [])], folder))

    @kept
    def model_files(self) -> list[str]:
        detector, embedder, *pads = map(locate, self.pack.models)
        if not (plain := self.folder / "sface.onnx").exists():
            peers.write_plain(embedder, plain)
        return list(map(str, (detector, plain, *pads)))

    def plain_file(self, model: Model) -> Path:
        """The very graph that edgefr runs."""
        if not (path := self.folder / f"{model.manifest.sha256}.onnx").exists():
            path.write_bytes(load_graph(model).serialize())
        return path

    @kept
    def stock(self, name: str) -> peers.Stock:
        return peers.Stock(self.model_files(), name)

    def stocks(self, make: Callable[[peers.Stock], Call], names: Sequence[str] = peers.NAMES) -> dict[str, Make]:
        """A peer for each way of running the stock libraries."""
        return {name: lambda name=name: make(self.stock(name)) for name in peers.installed(names)}


def cycling(work: Callable[[Any], object], inputs: Sequence[Any]) -> Call:
    stream = itertools.cycle(inputs)
    return lambda: work(next(stream))


def title(backend: Backend) -> str:
    """Nothing for the CPU's default, whose instruction set the table's heading names."""
    return (
        ""
        if backend == choose("cpu") or backend[1] in HELD_BACK
        else f", {backend[1]}{' on a GPU' * (backend[0] == 'cuda')}"
    )


def _fitted(picture: np.ndarray, width: int, height: int) -> np.ndarray:
    scale = min(width / picture.shape[1], height / picture.shape[0])
    sized = cv2.resize(picture, None, fx=scale, fy=scale)
    spare = width - sized.shape[1]
    return np.pad(sized, ((0, height - len(sized)), (spare // 2, spare - spare // 2), (0, 0)), mode="edge")
