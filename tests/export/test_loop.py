"""The shared training loop, on a task small enough to run many times."""

import dataclasses
import shutil
from pathlib import Path

import pytest

from edgefr import InputError, ModelError
from edgefr_export.recipe import Recipe
from faults import full_disk, killed_while_writing

torch = pytest.importorskip("torch")
loop = pytest.importorskip("edgefr_export.loop")

RECIPE = Recipe(epochs=3, batch=4, rate=0.05, workers=0)


class Line:
    samples = 16

    def __init__(self, die_at=None, losses=None):
        self.identity, self.die_at, self.steps, self.losses = {}, die_at, 0, losses

    def sample(self, random, epoch, index):
        return {"x": random.normal(size=3).astype("f4")}

    def loss(self, model, batch, epoch):
        self.steps += 1
        if self.steps == self.die_at:
            raise KeyboardInterrupt
        return (model(batch["x"])[:, 0] - batch["x"].sum(1)).square().mean()

    def validate(self, model):
        return {"loss": self.losses.pop(0) if self.losses else (model[1].weight - 1).square().sum().item()}


def fitted(folder, task=None, device="cpu", **changes):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.Linear(3, 1))
    state = loop.fit(model, task or Line(), dataclasses.replace(RECIPE, **changes), folder, torch.device(device))
    return model[1].weight.tolist(), state


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    with pytest.raises(KeyboardInterrupt):
        fitted(tmp_path / "killed", Line(die_at=7))
    rest = Line()
    assert fitted(tmp_path / "killed", rest)[0] == fitted(tmp_path / "whole", workers=1)[0]
    assert rest.steps == 6
    assert fitted(tmp_path / "reseeded", seed=1)[0] != fitted(tmp_path / "whole")[0]


def test_format_1_still_resumes(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "fixtures" / "checkpoint-1.pt", tmp_path / "checkpoint.pt")
    rest = Line()
    assert fitted(tmp_path, rest)[0][0] == pytest.approx(fitted(tmp_path / "whole")[0][0], abs=1e-5)
    assert rest.steps == 4


def test_a_kill_or_a_full_disk_while_saving_keeps_the_checkpoint_before(tmp_path, capsys):
    fitted(tmp_path, epochs=1)
    here = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})"
    killed_while_writing(f"{here}; import test_loop, pathlib; test_loop.fitted(pathlib.Path({str(tmp_path)!r}))")
    with full_disk(), pytest.raises(InputError, match="cannot write"):
        fitted(tmp_path)
    rest = Line()
    assert fitted(tmp_path, rest)[0] == fitted(tmp_path / "whole")[0] and rest.steps == 8


def test_early_stopping_keeps_the_best_epoch(tmp_path):
    weights, state = fitted(tmp_path / "long", Line(losses=[3, 1, 2, 2, 0]), epochs=9, patience=2)
    assert (state.epoch, weights) == (4, fitted(tmp_path / "short", Line(losses=[3, 1]), epochs=2)[0])


@pytest.mark.parametrize(
    ("device", "precision"), [("cpu", "bf16"), pytest.param("cuda", "auto", marks=pytest.mark.gpu)]
)
def test_mixed_precision_learns(tmp_path, device, precision):
    assert fitted(tmp_path, device=device, amp=precision, epochs=15, rate=0.02)[1].history[-1]["loss"] < 0.2


def test_another_runs_checkpoint_is_not_resumed_or_overwritten(tmp_path):
    fitted(tmp_path)
    with pytest.raises(InputError, match="another rate"):
        fitted(tmp_path, rate=0.01)


def test_divergence_is_an_error(tmp_path):
    with pytest.raises(ModelError, match="diverged"):
        fitted(tmp_path, rate=1e9)
