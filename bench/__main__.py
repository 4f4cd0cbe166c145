"""Runs benchmarks, and prints one Markdown table."""

from __future__ import annotations

import argparse
import dataclasses
import importlib
import json
import os
import platform
from importlib import metadata
from pathlib import Path

from bench.inputs import Setup
from bench.timing import HEADER, line
from edgefr.backends.choose import BACKENDS, backend_problem, gpu_problem
from edgefr.ops.cuda import gpu_identity

NAMES = ("frames", "explanations", "masking", "lmfd", "ir100", "commands")
SLOW = (("cpu", "torch-compiled"), ("cpu", "numpy"))  # not for gates, so they have to be asked for
_PACKAGES = ("onnxruntime", "opencv", "numpy", "torch", "cupy", "tensorrt")

parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}; default: all")
parser.add_argument("--source", help="a video or a folder of frames; default: the demo's simulated camera")
parser.add_argument("--seconds", type=float, default=4, help="for each side of each row; default: 4")
parser.add_argument("--device", choices=("cpu", "cuda"), help="default: both, where there is a GPU")
parser.add_argument("--backend", action="append", help="may be repeated; default: every one that is installed")
parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows here")
args = parser.parse_args()
if unknown := set(args.names) - set(NAMES):
    parser.error(f"no benchmark is called {unknown.pop()}")
wanted = [(device, name) for device in ("cpu", "cuda") for name in BACKENDS[device] if args.device in (None, device)]
wanted = [item for item in wanted if (item[1] in args.backend if args.backend else item not in SLOW)]
setup, problem = (
    Setup(args.seconds, args.source, tuple(item for item in wanted if not backend_problem(*item))),
    gpu_problem(),
)
if not setup.backends:
    parser.error(backend_problem(*wanted[0]) if wanted else "no such backend runs on that device")
machine = {"machine": platform.machine(), "cores": os.cpu_count(), "python": platform.python_version()}
machine |= {item.name: item.version for item in metadata.distributions() if item.name.startswith(_PACKAGES)}
if not problem:
    machine["gpu"] = gpu_identity()
print(", ".join(f"{key} {value}" for key, value in machine.items()))
print(f"No GPU rows: {problem}\n" if problem else "", HEADER, sep="\n")
rows = []
for name in args.names or NAMES:
    for item in importlib.import_module(f"bench.{name}").run(setup):
        rows.append(dataclasses.asdict(item))
        print(line(item), flush=True)
if args.json:
    args.json.write_text(json.dumps({"machine": machine, "rows": rows}, indent=1))
