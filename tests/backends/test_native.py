"""The native backend: its precisions, what its results say, its threads, and the networks that it passes on."""

import multiprocessing
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import edgefr
import toys
from edgefr.core.bands import Bands
from edgefr.engine.self_check import sample_frame
from edgefr.ops import measure_face
from edgefr.ops.host import Host
from edgefr.ops.instructions import PRECISIONS, usable_instructions
from edgefr.tools.demo import HOLDER, STRANGER


def embedded_on(backend="native", **options):
    return edgefr.Verifier("cpu", pack="embedded", backend=backend, **options)


@pytest.mark.parametrize("instructions", usable_instructions()[:-1])
def test_results_name_the_precision_that_gave_them(instructions, clip):
    quick, exact = (embedded_on(f"native-{instructions}", precision=precision) for precision in ("auto", "fp32"))
    coarsest = "int16" if instructions in ("avx2", "neon") else "int8"
    ours, wanted = quick.analyze(clip[0]), exact.analyze(clip[0])
    assert ours.backend == quick.verify(HOLDER, clip).backend == f"native (cpu, {instructions}, {coarsest})"
    assert wanted.backend == f"native (cpu, {instructions}, fp32)" and ours.face == wanted.face
    off = np.linalg.norm(ours.embedding - wanted.embedding)
    assert 2e-3 < off < 0.06 if coarsest == "int8" else 1e-5 < off < 2e-3
    for job in (edgefr.Verifier.compare, edgefr.Verifier.explain):
        ours, wanted = job(quick, HOLDER, STRANGER), job(exact, HOLDER, STRANGER)
        assert ours.backend == f"native (cpu, {instructions}, int16)" and 0 < abs(ours.score - wanted.score) < 5e-4


def test_a_processor_with_no_known_vectors_computes_in_fp32(clip):
    decision = embedded_on("native-plain").verify(HOLDER, clip)
    assert decision.accepted and decision.backend == "native (cpu, plain, fp32)"


def test_an_instruction_set_that_the_processor_lacks_is_refused():
    lacking = next(name for name in PRECISIONS if name not in usable_instructions())
    with pytest.raises(edgefr.DeviceError, match=r"has only .*native-plain"):
        embedded_on(f"native-{lacking}")


def test_threads_change_no_bit_of_a_frame_or_of_a_batch():
    crops = np.random.default_rng(1).integers(0, 256, (7, 112, 112, 3), np.uint8)
    found = []
    for threads in (1, 2, 3, 5):
        verifier = embedded_on(threads=threads)
        frame, batch = verifier.analyze(sample_frame()), verifier.pipeline.embed(crops)
        assert np.array_equal(batch[3], verifier.pipeline.embed(crops[3:4])[0])
        found.append((frame.embedding.tobytes(), frame.attack_score, frame.quality, batch.tobytes()))
    assert len(set(found)) == 1


def test_a_pipeline_keeps_its_sketches_when_the_cache_lets_them_go():
    verifier = embedded_on()
    wanted = verifier.pipeline.analyze(sample_frame()).quality
    held = weakref.ref(measure_face._sketches()[1][1])
    measure_face._sketches.cache_clear()
    assert held() is not None and verifier.pipeline.analyze(sample_frame()).quality == wanted


def test_a_frame_is_one_call_and_runs_no_network_without_a_face(embedded, monkeypatch):
    calls, run = [], Host._run
    monkeypatch.setattr(Host, "_run", lambda *arguments: calls.append(run(*arguments)))
    assert set(embedded.analyze(sample_frame()).timings) == {"detect", "presence", "embed", "pad", "quality", "frame"}
    assert len(calls) == 1
    assert set(embedded.analyze(np.full((480, 640, 3), 90, np.uint8)).timings) == {"detect", "presence", "frame"}


@pytest.fixture(scope="module")
def other_pad(tmp_path_factory):
    """The toys' PAD model, with an operator that the kernel lacks."""
    model, folder = onnx.load_from_string(toys.pad()), tmp_path_factory.mktemp("other") / "pad"
    model.graph.node[1].op_type = "Softplus"
    toys.write_model(folder, "pad", model.SerializeToString(), width=1, crop={"rule": "context", "size": 80})
    return folder


@pytest.mark.parametrize("library", ["onnxruntime", "numpy"])
def test_another_kind_of_network_goes_to_a_library_which_is_named(toy_pack, other_pad, monkeypatch, library):
    if library == "numpy":
        monkeypatch.setattr("edgefr.backends.native.find_spec", lambda name: None)
    else:
        pytest.importorskip(library)
    mixed, plain = (edgefr.Verifier("cpu", pack=toy_pack, pad=other_pad, backend=name) for name in ("native", "numpy"))
    for picture in (toys.frame(), toys.frame(attack=True)):
        ours, wanted = mixed.analyze(picture), plain.analyze(picture)
        assert (
            ours.pad_scores == pytest.approx(wanted.pad_scores, rel=1e-4) and ours.embedding @ wanted.embedding > 0.9999
        )
    assert ours.backend.startswith(f"native+{library} (") and ours.backend.endswith(", fp32)")
    beside = embedded_on(pad=other_pad).analyze(sample_frame()).backend
    assert beside == embedded_on().backend.replace("native", f"native+{library}").replace("8)", "8+fp32)").replace(
        "16)", "16+fp32)"
    )
    assert mixed.compare(toys.frame(), toys.frame()).backend.startswith("native (")


def test_the_standard_pack_needs_no_other_library(models, standard, data):
    program = f"""
import sys; sys.modules["onnxruntime"] = sys.modules["openvino"] = None
import edgefr
with edgefr.Verifier("cpu", models={str(models)!r}) as verifier:
    for clip in ("0004_live.avi", "0004_print.avi"):
        decision = verifier.verify({str(data / "clips" / "0004_reference.jpg")!r}, {str(data / "clips")!r} + "/" + clip)
        print(decision.outcome, decision.backend.split()[0])
    print(decision.explanation.backend.split()[0], len(decision.explanation.pixel_map))
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["accept", "native", "refer", "native", "native", "14"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_crew_serves_many_callers_survives_a_fork_and_ends():
    def threads():
        return set(os.listdir("/proc/self/task"))  # noqa: PTH208

    wanted, before, verifier = embedded_on(threads=1).analyze(sample_frame()), threads(), embedded_on(threads=3)

    def same(_=None):
        found = verifier.analyze(sample_frame())
        return np.array_equal(found.embedding, wanted.embedding) and found.attack_score == wanted.attack_score

    def in_the_child():
        assert same()
        verifier.close()

    assert same()
    crew = threads() - before
    with ThreadPoolExecutor(4) as pool:
        masked = pool.submit(verifier.pipeline.embed, [wanted.crop], Bands())
        assert len(crew) == 2 and all(pool.map(same, range(60))) and np.isfinite(masked.result()).all()
    (child := multiprocessing.get_context("fork").Process(target=in_the_child, daemon=True)).start()
    child.join(60)
    verifier.close()
    assert child.exitcode == 0 and not crew & threads()
