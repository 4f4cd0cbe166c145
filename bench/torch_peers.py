"""The alternatives that are written in torch."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from edgefr.ops.bands import Bands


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
