"""The one training loop: mixed precision, several processes, early stopping, and resuming after a kill.

Every sample and every step is seeded by its position, so a resumed run repeats an unbroken one exactly.
"""

from __future__ import annotations

import copy
import hashlib
import json
import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol

import cv2
import msgspec
import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from edgefr.core.errors import DeviceError, InputError, ModelError
from edgefr.core.files import replacing, write_file
from edgefr_export.lineage import Lineage
from edgefr_export.recipe import Recipe

Batch = dict[str, Tensor]

CHECKPOINT = "checkpoint.pt"
CHECKPOINT_SECONDS = 60


class Task(Protocol):
    identity: dict[str, Any]  # plain data that a checkpoint must share to be resumed
    samples: int  # in an epoch

    def sample(self, random: np.random.Generator, epoch: int, index: int) -> dict[str, Any]:
        """Runs in a loader's process."""

    def loss(self, model: nn.Module, batch: Batch, epoch: int) -> Tensor: ...

    def validate(self, model: nn.Module) -> dict[str, float]:
        """Figures on held-out data. The epoch with the lowest `loss` is kept."""


@dataclass
class State:
    epoch: int = 0
    step: int = 0  # within the epoch
    loss_sum: float = 0.0
    best_epoch: int = -1
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)
    plain_lineage: dict[str, Any] = field(default_factory=dict)  # a checkpoint holds plain data only

    @property
    def lineage(self) -> Lineage:
        return msgspec.convert(self.plain_lineage, Lineage)


def fingerprint(files: object) -> str:
    """Stands for a list of training files in a checkpoint, so it must not change between releases."""
    return hashlib.sha256(repr(files).encode()).hexdigest()


def rank() -> int:
    return int(os.environ.get("RANK", 0))


def _world() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def pick_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise DeviceError(f"torch {torch.__version__} finds no GPU: install a CUDA build of torch and an NVIDIA driver")
    if name == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    torch.cuda.set_device(index := int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cuda", index)


@contextmanager
def _process_group(device: torch.device) -> Iterator[None]:
    if _world() == 1:
        yield
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


class _Samples(Dataset):
    def __init__(self, task: Task, seed: int) -> None:
        self._task, self._seed = task, seed

    def __getitem__(self, place: tuple[int, int]) -> dict[str, Any]:
        return self._task.sample(np.random.default_rng([self._seed, *place]), *place)


def one_thread(worker: int) -> None:
    cv2.setNumThreads(0)


def fit(
    model: nn.Module, task: Task, recipe: Recipe, folder: Path, device: torch.device, lineage: Lineage | None = None
) -> State:
    """Trains `model`, or resumes from `folder`, and leaves it on the CPU with its best weights."""
    if recipe.batch % _world() or recipe.batch < 2 * _world():
        raise InputError(f"expected a batch that gives each of {_world()} processes 2 or more, got {recipe.batch}")
    folder.mkdir(parents=True, exist_ok=True)
    with _process_group(device):
        trainer = _Trainer(model, task, recipe, folder, device)
        # Resumed weights still descend from the first run's parent, whichever one this command names.
        trainer.state.plain_lineage = msgspec.to_builtins(trainer.state.lineage + (lineage or Lineage()))
        state = trainer.run()
    model.to("cpu", memory_format=torch.contiguous_format).eval().load_state_dict(state.best_weights)  # type: ignore[call-overload]
    return state


class _Trainer:
    def __init__(self, model: nn.Module, task: Task, recipe: Recipe, folder: Path, device: torch.device) -> None:
        self.model = model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.task, self.recipe, self.folder, self.device = task, recipe, folder, device
        self.steps = math.ceil(task.samples / recipe.batch)
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizer: torch.optim.Optimizer = (
            torch.optim.SGD(trained, recipe.rate, 0.9, weight_decay=recipe.weight_decay)
            if recipe.optimizer == "sgd"
            else torch.optim.AdamW(trained, recipe.rate, weight_decay=recipe.weight_decay, fused=True)
        )
        automatic = "fp16" if device.type == "cuda" else "fp32"
        self.precision = automatic if recipe.amp == "auto" else recipe.amp
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.precision == "fp16")
        fixed = {name: value for name, value in asdict(recipe).items() if name not in recipe.MAY_CHANGE}
        self.identity = json.loads(json.dumps(task.identity | fixed))
        self.state, self.saved = self._resume(), time.monotonic()

    def _resume(self) -> State:
        path = self.folder / CHECKPOINT
        if not path.exists():
            return State()
        stored = read_checkpoint(path)
        if changed := [name for name, value in self.identity.items() if stored["identity"].get(name) != value]:
            raise InputError(f"{path} is from a run with another {', '.join(changed)}: choose another folder")
        for name in ("model", "optimizer", "scaler"):
            getattr(self, name).load_state_dict(stored[name])
        state = State(**stored["state"])
        _say(f"resuming at epoch {state.epoch + 1}, step {state.step}")
        return state

    def _save(self) -> None:
        self.saved = time.monotonic()
        if rank() == 0:
            stored = {name: getattr(self, name).state_dict() for name in ("model", "optimizer", "scaler")}
            with replacing(self.folder / CHECKPOINT) as draft, draft.open("wb") as file:
                torch.save({"format": 1, "identity": self.identity, "state": vars(self.state), **stored}, file)

    def run(self) -> State:
        state, recipe = self.state, self.recipe
        network = nn.parallel.DistributedDataParallel(self.model) if _world() > 1 else self.model
        while state.epoch < recipe.epochs and state.epoch - state.best_epoch <= recipe.patience:
            self._train_epoch(network)
            with torch.no_grad():
                figures = [self.task.validate(self.model.eval()) if rank() == 0 else {}]
            if _world() > 1:
                distributed.broadcast_object_list(figures)
            self._end_epoch({"train_loss": state.loss_sum / self.steps, **figures[0]})
        return state

    def _end_epoch(self, figures: dict[str, float]) -> None:
        state = self.state
        if not all(map(math.isfinite, figures.values())):
            raise ModelError(f"training diverged in epoch {state.epoch + 1}: lower --rate, in another folder")
        if state.best_epoch < 0 or figures["loss"] < state.history[state.best_epoch]["loss"]:
            state.best_epoch, state.best_weights = state.epoch, copy.deepcopy(self.model.state_dict())
        state.history.append(figures)
        state.epoch, state.step, state.loss_sum = state.epoch + 1, 0, 0.0
        _say(f"epoch {state.epoch}: " + ", ".join(f"{name} {value:.4g}" for name, value in figures.items()))
        self._save()
        if rank() == 0:
            write_file(self.folder / "history.json", json.dumps(state.history, indent=1).encode())

    def _train_epoch(self, network: nn.Module) -> None:
        state, recipe = self.state, self.recipe
        places = [
            [(state.epoch, index) for index in range(step * recipe.batch + rank(), (step + 1) * recipe.batch, _world())]
            for step in range(state.step, self.steps)
        ]
        samples = _Samples(self.task, recipe.seed)
        loader = DataLoader(samples, batch_sampler=places, num_workers=recipe.workers, worker_init_fn=one_thread)  # type: ignore[arg-type]
        network.train()
        if recipe.freeze_norms:
            for module in network.modules():
                if isinstance(module, nn.modules.batchnorm._BatchNorm):
                    module.eval()
        title, quiet = f"epoch {state.epoch + 1}", True if rank() else None
        for batch in tqdm(loader, title, self.steps, leave=False, initial=state.step, disable=quiet):
            self._step(network, {name: value.to(self.device, non_blocking=True) for name, value in batch.items()})
            state.step += 1
            if time.monotonic() - self.saved > CHECKPOINT_SECONDS:
                self._save()

    def _step(self, network: nn.Module, batch: Batch) -> None:
        state, recipe = self.state, self.recipe
        torch.manual_seed(hash((recipe.seed, state.epoch, state.step, rank())))
        for group in self.optimizer.param_groups:
            group["lr"] = recipe.rate_at(state.epoch + state.step / self.steps)
        half = torch.float16 if self.precision == "fp16" else torch.bfloat16
        with torch.autocast(self.device.type, half, enabled=self.precision != "fp32"):
            loss = self.task.loss(network, batch, state.epoch)
        self.optimizer.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        state.loss_sum += loss.item()


def read_checkpoint(path: Path) -> Any:
    """Tensors and plain data only: nothing in the file can run."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or 'it is truncated'}") from error
    except MemoryError:
        raise InputError(f"there is not enough memory to read {path}") from None
    except Exception as error:  # pickle's and zip's
        cause = "it is damaged, or holds objects whose loading could run code"
        raise InputError(f"cannot read {path} as a checkpoint of plain tensors: {cause}") from error


def _say(message: str) -> None:
    if rank() == 0:
        print(message, file=sys.stderr, flush=True)
