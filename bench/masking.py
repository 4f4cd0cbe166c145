"""All bands of a pair on a GPU: the fused kernel, batched cuFFT, and only filling the output."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from bench.inputs import Setup
from bench.timing import Call, Row, measure, row
from edgefr.backends.choose import open_backend
from edgefr.models.manifest import load_model
from edgefr.ops.bands import Bands
from edgefr.ops.filter_bank import FilterBank

_REPEATS = 100  # in one graph, so that its launch is not what is timed


def run(setup: Setup) -> Iterator[Row]:
    if "cuda" in setup.devices:
        for width in (8, 4, 1):
            yield _one_width(Bands(width), setup.seconds)


def _one_width(bands: Bands, seconds: float) -> Row:
    import torch

    backend = open_backend("cuda", "torch")
    device = backend.device
    with device.current(), torch.cuda.stream(torch.cuda.ExternalStream(device.stream)):
        bank = FilterBank(device, load_model("sface").manifest.input, np.dtype(np.float16), 2, bands)
        bank.images.host[...] = np.random.default_rng(0).integers(0, 256, bank.images.shape)
        device.upload(bank.images)
        ours = torch.as_tensor(bank.out.array, device="cuda")
        # The alternative is handed planar, normalised floats, which is its best case.
        planes = (
            torch.as_tensor(bank.images.array, device="cuda").flip(3).permute(0, 3, 1, 2).contiguous() - 127.5
        ) / 128
        measures, edges = bands.measures(112), bands.ranges(112)[:, :, None, None, None]
        keep = torch.tensor(((measures <= edges[:, 0]) | (measures > edges[:, 1])) / 112**2, device="cuda").float()

        def cufft() -> torch.Tensor:
            return torch.fft.irfft2(torch.fft.rfft2(planes)[:, None] * keep, (112, 112), norm="forward").half()

        def graphed(work: Call) -> Call:
            def repeated() -> None:
                for _ in range(_REPEATS):
                    work()

            replay = backend.capture(repeated)
            return lambda: (replay(), device.synchronize())

        bank.enqueue()
        assert (ours - cufft().flatten(0, 1)).abs().max().item() < 0.3 / 128, "not the same work"
        works = {"fused": bank.enqueue, "batched cuFFT under a CUDA graph": cufft, "fill": lambda: ours.fill_(1)}
        times = measure({name: graphed(work) for name, work in works.items()}, seconds)
    micros = {name: values * 1000 / _REPEATS for name, values in times.items()}
    fused, floor = micros.pop("fused"), float(np.median(micros.pop("fill")))
    return row(f"All bands of a pair, width {bands.width}", fused, micros, "µs", floor)
