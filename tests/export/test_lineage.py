"""A model's terms and its training data follow it into whatever is made from it."""

import shutil
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgefr.core.errors import InputError
from edgefr.models.manifest import load_model, write_record
from edgefr.tools.evaluate.pad_lists import read_presentations, write_presentations
from edgefr.tools.evaluate.pair_lists import Photo, read_photos
from edgefr.tools.evaluate.training_data import check_not_trained_on, fingerprint_data
from edgefr_export.lineage import Lineage


@given(st.lists(st.sampled_from(["MIT", "research only", "unstated", "CC-BY-NC-SA-4.0 AND MIT"]), min_size=1))
def test_no_ancestors_terms_are_ever_lost(licences):
    manifest = load_model("yunet").manifest
    for licence in licences:
        manifest = msgspec.structs.replace(manifest, licence=(Lineage.of(manifest) + Lineage.under(licence)).licence)
    assert sorted(manifest.licence.split(" AND ")) == sorted({"MIT", *" AND ".join(licences).split(" AND ")})


def test_a_resumed_run_keeps_the_terms_that_it_started_with(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.syspath_prepend(Path(__file__).parent)
    from test_loop import RECIPE, Line

    from edgefr_export.loop import fit

    for licence in ("research only", "MIT"):
        model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Linear(3, 1))
        state = fit(model, Line(), RECIPE, tmp_path, torch.device("cpu"), Lineage.under(licence))
    assert state.lineage.licence == "research only AND MIT"


def trained_on(items, model, folder):
    """Returns a copy of a toy model whose manifest says that it was trained on `items`."""
    manifest = msgspec.structs.replace(load_model(model).manifest, trained_on=fingerprint_data(items))
    write_record(shutil.copytree(model, folder) / "manifest.json", manifest)
    return folder


@pytest.mark.parametrize("overlap", ["renamed copy", "same subject", None])
def test_calibrate_refuses_training_files_and_subjects(cli, toy_pack, pad_list, tmp_path, overlap):
    items = read_presentations(pad_list)
    pad = trained_on(items[:2], toy_pack / "pad", tmp_path / "pad")
    site = items[2:] if overlap == "same subject" else items[4:]
    write_presentations(listing := tmp_path / "site.csv", site)
    text = listing.read_text().replace(",0001,", ",1,")  # as a spreadsheet saves it
    if overlap == "renamed copy":
        text += f"{shutil.copy(items[0].path, tmp_path / 'new.jpg')},bonafide,,someone else,\n"
    listing.write_text(text)
    status, _, err = cli("calibrate", listing, "--bpcer", 0.5, "-o", tmp_path / "out", "--pack", toy_pack, "--pad", pad)
    assert (status, (tmp_path / "out").exists()) == ((2, False) if overlap else (0, True))
    assert {"renamed copy": "new.jpg, or on a copy", "same subject": "the subject 1,", None: ""}[overlap] in err


def test_only_the_model_that_is_calibrated_matters_and_its_pack_remembers(cli, toy_pack, photos, pad_list, tmp_path):
    pad = trained_on([*read_photos(photos), *read_presentations(pad_list)], toy_pack / "pad", tmp_path / "pad")
    site = tmp_path / "site"
    assert cli("calibrate", photos, "--fmr", 0.1, "-o", site, "--pack", toy_pack, "--pad", pad)[0] == 0
    assert "was trained on" in cli("calibrate", pad_list, "--bpcer", 0.5, "-o", site, "--pack", site)[2]


def test_the_shipped_models_know_their_training_data(data):
    def refused(name, photo):
        try:
            check_not_trained_on([load_model(name)], [photo])
        except InputError:
            return True
        return False

    frames = {item.subject: item for item in read_presentations(data / "nuaa" / "frames.csv")}
    assert [refused("lmfd-edge", frames[subject]) for subject in ("0001", "0013", "0004")] == [True, True, False]
    assert not refused("lmfd-edge", Photo(Path(__file__), "0001"))  # any site may number its own people from 1
    pairs = (data / "lfw" / "pairs.txt").read_text().splitlines()
    names = [pairs[line].split()[0] for line in (1, -1)]  # of the first fold and of the last
    assert [refused("edge-embedder", Photo(Path(__file__), name)) for name in names] == [True, False]
