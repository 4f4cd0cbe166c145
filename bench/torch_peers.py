"""The alternatives that are written in torch."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from bench import peers
from edgefr.backends import torch_backend
from edgefr.backends.base import Runner
from edgefr.backends.choose import open_backend
from edgefr.core.bands import Bands
from edgefr.models.manifest import Model
from edgefr.models.pack import Pack
from edgefr.ops.device import Buffer


def settled(network: nn.Module, size: int) -> nn.Module:
    """Random weights, with batch norms fitted so that float16 does not overflow. Time does not depend on weights."""
    for module in network.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.momentum = 1.0
            if module.affine:
                nn.init.constant_(module.weight, 0.3)
    with torch.no_grad():
        network.train()(torch.randn(8, 3, size, size, generator=torch.Generator().manual_seed(0)))
    return network.eval().requires_grad_(False)


def batched_cufft(crops: Tensor, bands: Bands, std: float) -> Callable[[], Tensor]:
    """rfft2, mask, irfft2 and a cast to float16, for (n, size, size, 3) BGR bytes on a GPU.

    It is handed planar, normalised floats outside the timing, which is its best case.
    """
    size = crops.shape[1]
    planes = (crops.flip(3).permute(0, 3, 1, 2).contiguous() - 127.5) / std
    measures, edges = bands.measures(size), bands.ranges(size)[:, :, None, None, None]
    keep = torch.tensor(((measures <= edges[:, 0]) | (measures > edges[:, 1])) / size**2, device="cuda").float()
    return lambda: (
        torch.fft.irfft2(torch.fft.rfft2(planes)[:, None] * keep, (size, size), norm="forward").half().flatten(0, 1)
    )


def graphed(work: Callable[[], Tensor]) -> Callable[[], np.ndarray]:
    """`work` under a CUDA graph, with its result brought to the host."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        with torch.cuda.stream(stream):
            for _ in range(3):
                work()
        with torch.cuda.graph(graph, stream=stream):
            result = work()

    def replay(work: Callable[[], Tensor] = work) -> np.ndarray:  # holds `work`, and so the tensors that it reads
        graph.replay()
        return result.cpu().numpy()

    return replay


def random_network(kind: str) -> nn.Module:
    """IR-100, or LMFD-PAD at its released size. The same in every process."""
    from edgefr_export.networks.embedders import Embedder, EmbedderConfig
    from edgefr_export.networks.lmfd import PRESETS, Lmfd

    torch.manual_seed(0)
    return (
        settled(Embedder(EmbedderConfig("ir100")), 112) if kind == "ir100" else settled(Lmfd(PRESETS["released"]), 224)
    )


class Hosted:
    """A frame with OpenCV doing the pixel work on the host: one graph detects, and one runs the rest as branches."""

    def __init__(self, pack: Pack, device: str, backend: str) -> None:
        self._pack, self._backend = pack, open_backend(device, backend)
        self._graphs: dict[tuple, tuple] = {}

    def _build(self, models: Sequence[Model], shapes: Sequence[tuple[int, ...]]) -> tuple:
        device, parts = self._backend.device, []
        with mock.patch.object(torch_backend, "tolerates_half", lambda model: True):  # the detector too
            for model, (height, width, _) in zip(models, shapes, strict=True):
                cells = height * width * 21 // 1024 if model is self._pack.detector else 1
                source = device.buffer((1, 3, height, width), self._backend.input_type(model), mirrored=True)
                target = device.buffer((1, cells, model.manifest.output.width), np.float32, mirrored=True)
                parts.append((source, target, self._backend.runner(model, source, target)))

        def branch(source: Buffer, target: Buffer, runner: Runner) -> None:
            device.upload(source)
            runner.enqueue(device.stream)
            device.download(target)

        return parts, self._backend.capture(lambda: device.branches([partial(branch, *part) for part in parts]))

    def _run(self, models: Sequence[Model], pictures: Sequence[np.ndarray]) -> list[np.ndarray]:
        with self._backend.device.current():
            if (shapes := tuple(picture.shape for picture in pictures)) not in self._graphs:
                self._graphs[shapes] = self._build(models, shapes)
            parts, replay = self._graphs[shapes]
            for model, picture, (source, _, _) in zip(models, pictures, parts, strict=True):
                spec = model.manifest.input
                blob = cv2.dnn.blobFromImage(picture, 1 / spec.std[0], mean=spec.mean, swapRB=spec.colour == "rgb")
                torch.from_numpy(source.host).copy_(torch.from_numpy(blob))  # NumPy's cast to float16 is slow
            replay()
            self._backend.device.synchronize()
        return [target.host[0] for _, target, _ in parts]

    def frame(self, picture: np.ndarray) -> tuple[float, np.ndarray]:
        scale = 320 / max(picture.shape[:2])
        small = cv2.resize(picture, None, fx=scale, fy=scale)
        small = cv2.copyMakeBorder(small, 0, -len(small) % 32, 0, -small.shape[1] % 32, cv2.BORDER_CONSTANT)
        (cells,) = self._run([self._pack.detector], [small])
        raw = cells[cell := int((cells[:, 0] * cells[:, 1]).argmax())]
        for stride in (8, 16, 32):
            if cell < (count := small.shape[0] * small.shape[1] // stride**2):
                break
            cell -= count
        place, size = np.array(divmod(cell, small.shape[1] // stride)[::-1]), np.exp(raw[4:6])
        box, landmarks = (
            np.r_[place + raw[2:4] - size / 2, size] * stride / scale,
            (raw[6:] + np.tile(place, 5)) * stride / scale,
        )
        crops = [peers.align(picture, landmarks), *(peers.context(picture, box, zoom) for zoom in peers.PAD_SCALES)]
        embedding, *logits = (output[0] for output in self._run([self._pack.embedder, *self._pack.pad], crops))
        return float(np.mean([peers.attack_score(item) for item in logits])), embedding / np.linalg.norm(embedding)


if __name__ == "__main__":
    from edgefr_export.exporting import export_model

    export_model(random_network(sys.argv[1]), Path(sys.argv[2]), "random weights")
