"""All bands of a pair on a GPU: the fused kernel, batched cuFFT, and only filling the output."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from bench.inputs import Setup
from bench.timing import Call, Row, measure, row
from edgefr.backends.choose import backend_problem, open_backend
from edgefr.core.bands import Bands
from edgefr.models.manifest import load_model
from edgefr.ops.mask_bands import FilterBank


def run(setup: Setup) -> Iterator[Row]:
    if "cuda" in setup.devices and not backend_problem("cuda", "torch"):
        for width in (8, 1, 4):
            yield _one_width(Bands(width), setup.seconds, setup.repeats)


def _one_width(bands: Bands, seconds: float, repeats: int) -> Row:
    import torch

    from bench.torch_peers import batched_cufft

    backend = open_backend("cuda", "torch")
    device = backend.device
    with device.current(), torch.cuda.stream(torch.cuda.ExternalStream(device.stream)):
        bank = FilterBank(device, load_model("sface").manifest.input, np.dtype(np.float16), 2, bands)
        bank.images.host[...] = np.random.default_rng(0).integers(0, 256, bank.images.shape)
        device.upload(bank.images)
        ours = torch.as_tensor(bank.out.array, device="cuda")
        cufft = batched_cufft(torch.as_tensor(bank.images.array, device="cuda"), bands, 128)

        def graphed(work: Call) -> Call:
            def repeated() -> None:
                for _ in range(repeats):
                    work()

            replay = backend.capture(repeated)
            return lambda: (replay(), device.synchronize())

        bank.enqueue()
        assert (ours - cufft()).abs().max().item() < 0.3 / 128, "not the same work"
        works = {"fused": bank.enqueue, "batched cuFFT under a CUDA graph": cufft, "fill": lambda: ours.fill_(1)}
        times = measure({name: graphed(work) for name, work in works.items()}, seconds)
    micros = {name: values * 1000 / repeats for name, values in times.items()}
    fused, floor = micros.pop("fused"), float(np.median(micros.pop("fill")))
    return row(f"All bands of a pair, width {bands.width}", fused, micros, "µs", floor)
