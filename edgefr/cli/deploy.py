"""Getting a device ready: `build`, `quantize` and `doctor`."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from edgefr.cli.common import (
    DONE,
    FAULT,
    Arguments,
    Commands,
    add_band_options,
    add_command,
    open_pack,
    open_verifier,
    progress,
    report,
)
from edgefr.cli.models import model_rows
from edgefr.core.errors import DeviceError, InputError

if TYPE_CHECKING:
    from edgefr.tools.doctor.checks import Check


def add_commands(commands: Commands) -> None:
    add_band_options(add_command(commands, "build", build))

    parser = add_command(commands, "quantize", quantize)
    parser.add_argument("images", type=Path, metavar="IMAGES", help="a folder of frames and photos like the site's")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", required=True, help="the pack to write")
    parser.add_argument("--only", choices=("embedder", "pad"), help="default: both")
    parser.add_argument("--keep-thresholds", action="store_true", help="use the float models' thresholds unchecked")

    add_command(commands, "doctor", doctor)


def build(args: Arguments) -> int:
    """Build a pack's TensorRT engines ahead of time, for frames, photos and explanations."""
    from edgefr.backends.choose import choose, gpu_problem
    from edgefr.backends.trt_engines import MODULES, Engines, pack_profiles
    from edgefr.core.bands import Bands
    from edgefr.ops.cuda import compute_capability, gpu_identity

    name, no_gpu = getattr(args, "backend", None), gpu_problem()
    if name is None:
        name = "tensorrt-rtx" if no_gpu and find_spec("tensorrt_rtx") else choose("cuda")[1]
    if name not in MODULES:
        raise InputError(f"engines are TensorRT's, and the backend is {name}: install edgefr's `tensorrt` extra")
    if no_gpu and name == "tensorrt":
        raise DeviceError(f"TensorRT builds on the GPU that it will run on, and {no_gpu}")
    pack, rows = open_pack(args), []
    gpu, capability = ("", 0) if no_gpu else (gpu_identity(), compute_capability())
    engines = Engines(name, getattr(args, "precision", "auto") != "fp32", gpu, capability)
    wanted = list(pack_profiles(pack, Bands(args.band, args.norm)))
    logging.getLogger("edgefr").setLevel(logging.ERROR)  # its advice is to run this command
    for number, (model, profile) in enumerate(wanted, 1):
        progress(f"{number} of {len(wanted)}: {model.manifest.name}, {profile}")
        start, size = time.monotonic(), len(engines.plan(model, profile, must_store=True))
        rows.append(
            {"model": model.manifest.name, "shapes": str(profile), "bytes": size, "seconds": time.monotonic() - start}
        )
    total = sum(row["bytes"] for row in rows)  # type: ignore[misc]
    report(
        args,
        {"engines": rows, "pack": pack.name, "backend": name},
        f"{len(rows)} engines are ready, {total / 1e6:.0f} MB",
    )
    return DONE


def quantize(args: Arguments) -> int:
    """Write an int8 copy of a pack, for TensorRT."""
    import tempfile

    from edgefr.models.pack import save_pack
    from edgefr.tools.quantize import quantize_pack

    if (args.output / "pack.json").exists():
        raise InputError(f"{args.output} holds a pack already: choose another folder")
    args.device, args.backend, args.precision = "cpu", None, "fp32"  # ranges are measured on the exact network
    verifier, roles = open_verifier(args), [args.only] if args.only else ["embedder", "pad"]
    with tempfile.TemporaryDirectory() as scratch:
        save_pack(
            quantize_pack(verifier.pipeline, args.images, roles, args.keep_thresholds, Path(scratch)), args.output
        )
    advice = (
        "check its thresholds with `edgefr eval`"
        if args.keep_thresholds
        else "it decides once `edgefr calibrate` has run"
    )
    data = {"folder": str(args.output), "pack": verifier.pack.name, "backend": verifier.backend}
    report(args, data, f"wrote {args.output}; {advice}")
    return DONE


def _machine_lines(machine: Mapping[str, object], versions: Mapping[str, str]) -> list[str]:
    packages = ", ".join(f"{name} {version}" for name, version in versions.items())
    return [f"{name:13} {value}" for name, value in {**machine, "packages": packages}.items()]


def _check_line(check: Check) -> str:
    agreement = ", ".join(f"{name} {value:.1g}" for name, value in (check.difference or {}).items())
    result = f"{check.milliseconds:8.2f} ms  differs by: {agreement}" if check.milliseconds else ""
    return f"{'ok' if check.passed else 'FAILED':6} {check.name:30} {result}"


def doctor(args: Arguments) -> int:
    """Report on this machine, and hold each installed backend and kernel to a reference. It downloads nothing."""
    from edgefr.backends.choose import BACKENDS, backend_problem, choose, gpu_problem
    from edgefr.ops.cuda import Cuda
    from edgefr.ops.host import Host
    from edgefr.tools.doctor import system
    from edgefr.tools.doctor.checks import check_backends, check_kernels

    named, pack = getattr(args, "backend", None), open_pack(args)
    chosen = choose(getattr(args, "device", "auto"), named)
    machine, versions, (models, model_lines) = system.describe(), system.versions(), model_rows(pack.models, pack)
    problems, notes = system.clashes(versions), []
    everything = [(place, name) for place in ("cpu", "cuda") for name in BACKENDS[place] if name != "torch-compiled"]
    installed = [chosen] if named else [item for item in everything if not backend_problem(*item)]
    checks = [*check_kernels("cpu", Host), *(() if gpu_problem() else check_kernels("cuda", Cuda))]
    if all(row["path"] for row in models):
        progress("running each backend")
        checks += check_backends(pack, [item for item in installed if item != ("cpu", "numpy")])
    else:
        notes.append("no backend was run, because models are missing: run `edgefr models pull`, or name --models")
    problems += [
        f"{check.name}: {check.error or 'it disagrees with its reference'}" for check in checks if not check.passed
    ]

    lines = [*_machine_lines(machine, versions), "", *model_lines, "", *map(_check_line, checks)]
    data = {
        "platform": machine,
        "versions": versions,
        "models": models,
        "checks": [check.to_dict() for check in checks],
    }
    data |= {"problems": problems, "notes": notes, "pack": pack.name, "backend": f"{chosen[1]} ({chosen[0]})"}  # type: ignore[dict-item]
    report(args, data, *lines, "", *notes, *(problems or ["no problems found"]))
    if problems:
        progress(f"edgefr: {problems[0]}")
    return FAULT if problems else DONE
