"""An explanation at width 8 with a 100-layer embedder, beside the paper's loop and the strongest alternative."""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from bench.inputs import Setup
from bench.peers import papers_loop
from bench.timing import Call, Row, measure, row
from edgefr.demo import STRANGER
from edgefr.ops.bands import Bands


def _peers(network, device: str, pair: list[np.ndarray]) -> dict[str, Call]:
    import torch

    from bench.torch_peers import batched_cufft, graphed
    from edgefr_export.augment import normalised

    eager = copy.deepcopy(network).to(device)

    def embed(crop: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            planes = normalised(torch.tensor(crop[None], dtype=torch.float32, device=device), network.config.input)
            return torch.nn.functional.normalize(eager(planes))[0].cpu().numpy()

    peers: dict[str, Call] = {"the paper's loop, eager fp32 torch": partial(papers_loop, embed, *pair, 8)}
    if device == "cuda":
        compiled = torch.compile(copy.deepcopy(eager).half().to(memory_format=torch.channels_last), dynamic=False)
        masked = batched_cufft(torch.tensor(np.array(pair), device="cuda"), Bands(), 127.5)

        def scores() -> torch.Tensor:
            embeddings = compiled(masked().contiguous(memory_format=torch.channels_last)).float()
            return torch.nn.functional.cosine_similarity(*embeddings.chunk(2))

        peers["batched cuFFT and a compiled fp16 network, in one graph"] = graphed(scores)
    return peers


def run(setup: Setup) -> Iterator[Row]:
    if not find_spec("timm"):
        return
    from bench.torch_peers import settled
    from edgefr_export.exporting import export_model
    from edgefr_export.networks.embedders import Embedder, EmbedderConfig

    network, peers = settled(Embedder(EmbedderConfig("ir100")), 112), {}
    with tempfile.TemporaryDirectory() as folder:
        export_model(network, Path(folder), "random weights")
        for verifier in setup.verifiers(embedder=folder):
            reference, probe = verifier.enroll(STRANGER), verifier.enroll(setup.frames()[0]).crop
            device = verifier.pipeline.backend.device.name
            if device not in peers:
                peers[device] = _peers(network, device, [reference.crop, probe])
            explain = partial(verifier.explain, probe=probe, aligned=True)
            assert all(abs(peer()[0] - explain(reference).score) < 0.01 for peer in peers[device].values()), (
                "not the same work"
            )
            ours = {"two crops": partial(explain, reference.crop), "enrolled": partial(explain, reference)}
            times = measure(ours | peers[device], setup.seconds)
            for name in ours:
                for peer in peers[device]:
                    yield row(f"Explanation, IR-100, {name}, {verifier.backend}", times[name], {peer: times[peer]})
