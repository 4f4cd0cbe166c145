"""What turns embeddings into a loss. A head is trained with its network, and is not exported."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

SCALE, MARGIN, ELASTIC_DEVIATION = 64.0, 0.5, 0.05


class MarginHead(nn.Module):
    """Softmax over identities on the sphere, with an angular margin on the right one.

    arcface: a fixed margin. elasticface: one drawn for each sample. curricularface: a fixed one, and
    identities that beat it weigh more as training goes on.
    """

    progress: Tensor  # CurricularFace's t: the running mean of the right identity's cosine

    def __init__(self, kind: str, width: int, identities: int) -> None:
        super().__init__()
        self.kind = kind
        self.centres = nn.Parameter(0.01 * torch.randn(identities, width))
        self.register_buffer("progress", torch.zeros(()))

    def logits(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        cosines = (functional.normalize(embeddings) @ functional.normalize(self.centres).T).clamp(-1 + 1e-6, 1 - 1e-6)
        right = cosines.gather(1, labels[:, None])
        margin = MARGIN + (self.kind == "elasticface") * ELASTIC_DEVIATION * torch.randn_like(right)
        angle = right.acos() + margin
        if self.kind == "curricularface":
            mean = right.detach().mean()
            if distributed.is_initialized():
                distributed.all_reduce(mean)
                mean /= distributed.get_world_size()
            self.progress = self.progress.lerp(mean, 0.01)
            cosines = torch.where(cosines > angle.cos(), cosines * (self.progress + cosines), cosines)
        # Past π the cosine rises again, and would reward a worse embedding.
        penalised = torch.where(angle < math.pi, angle.cos(), right - margin * margin.sin())
        return SCALE * cosines.scatter(1, labels[:, None], penalised)

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self.logits(embeddings, labels), labels)


class DistillationHead(nn.Module):
    """The cosine distance to each teacher. A rotation into each teacher's space keeps the student's own angles."""

    def __init__(self, width: int, teachers: Sequence[int]) -> None:
        super().__init__()
        self.basis = nn.Parameter(nn.init.orthogonal_(torch.empty(sorted((width, sum(teachers))))))

    def forward(self, embeddings: Tensor, taught: Tensor) -> Tensor:
        """`taught` joins the teachers' unit embeddings, so its cosines are the mean of theirs."""
        # Cholesky makes the rows orthonormal, in one step where torch's parametrisation takes one a row.
        factor = torch.linalg.cholesky(self.basis @ self.basis.T)
        rotation = torch.linalg.solve_triangular(factor, self.basis, upper=False)
        rotated = embeddings @ (rotation if embeddings.shape[1] == len(rotation) else rotation.T)
        return 1 - functional.cosine_similarity(rotated, taught).mean()
