"""Runs benchmarks, and prints one Markdown table. Times are in milliseconds."""

from __future__ import annotations

import argparse
import dataclasses
import importlib
import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from bench import peers
from bench.inputs import Setup
from bench.timing import HEADER, Call, Case, Row, line, process_status, race
from edgefr.backends.choose import BACKENDS, HELD_BACK, backend_problem, choose, gpu_problem
from edgefr.ops.cuda import gpu_identity

NAMES = (
    "startup",
    "photos",
    "frames",
    "transactions",
    "explanations",
    "masking",
    "lmfd",
    "ir100",
    "evaluation",
    "training",
)
_PACKAGES = ("onnxruntime", "openvino", "nncf", "opencv", "numpy", "torch", "cupy", "tensorrt", "insightface")
_PEER_INSTRUCTIONS = {"native-avx2": "AVX2", "native-avxvnni": "AVX2_VNNI"}  # OpenVINO is held back alike


def arguments() -> tuple[argparse.Namespace, Setup]:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}; default: all")
    parser.add_argument("--source", help="a video or a folder of frames; default: the demo's simulated camera")
    parser.add_argument("--seconds", type=float, default=2, help="for each side of each row; default: 2")
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: both, where there is a GPU")
    parser.add_argument(
        "--backend", action="append", help="may be repeated; default: the CPU's first, and all of a GPU's"
    )
    parser.add_argument("--only", default="", metavar="REGEX", help="the rows whose name holds this")
    parser.add_argument(
        "--memory",
        nargs="?",
        const="",
        metavar="REGEX",
        help="also run each side of these rows alone, for its peak memory",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also add each row here, as a line of JSON")
    parser.add_argument("--repeats", type=int, default=100, help="of a GPU kernel in one graph; default: 100")
    parser.add_argument("--alone", nargs=3, help=argparse.SUPPRESS)  # a benchmark, a row and a side
    args = parser.parse_args()
    if unknown := set(args.names) - set(NAMES):
        parser.error(f"no benchmark is called {unknown.pop()}")
    wanted = [
        (device, name) for device in ("cuda", "cpu") for name in BACKENDS[device] if args.device in (None, device)
    ]
    usual = [item for item in wanted if item[0] == "cuda" or item == choose("cpu")]
    wanted = [item for item in wanted if item[1] in args.backend] if args.backend else usual
    for name in HELD_BACK.keys() & set(args.backend or ()):
        if len(args.backend) > 1:
            parser.error(f"{name} holds the alternatives back too, so it has to be the only backend")
        wanted.append(("cpu", name))
        if name in _PEER_INSTRUCTIONS:
            os.environ["ONEDNN_MAX_CPU_ISA"] = _PEER_INSTRUCTIONS[name]
    if not (usable := tuple(item for item in wanted if not backend_problem(*item))):
        parser.error(backend_problem(*wanted[0]) if wanted else "no such backend runs on that device")
    return args, Setup(args.seconds, args.source, usable, args.repeats)


def items(name: str, setup: Setup) -> Iterator[Case | Row]:
    return importlib.import_module(f"bench.{name}").run(setup)


def run_alone(setup: Setup, name: str, work: str, side: str) -> None:
    case = next(item for item in items(name, setup) if item.work == work)
    (case.peers[side] if side else case.ours)()()
    print(process_status("VmHWM"))


def peak(call: Call, *which: str) -> float:
    if hasattr(call, "peak"):
        return call.peak()
    return float(subprocess.check_output([sys.executable, "-m", "bench", *sys.argv[1:], "--alone", *which]).split()[-1])


def rows(args: argparse.Namespace, setup: Setup) -> Iterator[Row]:
    for name in args.names or NAMES:
        for item in items(name, setup):
            if isinstance(item, Row):
                yield item
            elif re.search(args.only, item.work):
                found, calls = race(item, args.seconds)
                alone = args.memory is not None and re.search(args.memory, item.work)
                peaks = [peak(call, name, item.work, side) for side, call in calls.items() if alone]
                yield dataclasses.replace(
                    found,
                    **dict(zip(("memory", "peer_memory"), peaks, strict=False)),
                    precision=item.precision and setup.precision(item),
                    peer_precision=peers.precision_of(found.peer) if found.peer else "",
                )


def processor() -> str:
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    kind = [f"{key} {facts[key]}" for key in ("cpu family", "model", "CPU part") if key in facts]
    return " ".join([facts.get("model name", platform.machine()), *kind])


def report(args: argparse.Namespace, setup: Setup) -> None:
    machine = {
        "processor": processor(),
        "instructions": setup.instructions,
        "cores": os.cpu_count(),
        "python": platform.python_version(),
    }
    machine |= {item.name: item.version for item in metadata.distributions() if item.name.startswith(_PACKAGES)}
    if not (problem := gpu_problem()):
        machine["gpu"] = gpu_identity()
    print(", ".join(f"{key} {value}" for key, value in machine.items()))
    print(f"No GPU rows: {problem}\n" if problem else "", HEADER, sep="\n")
    for item in rows(args, setup):
        print(line(item), flush=True)
        if args.json:
            with args.json.open("a") as file:  # at once, so that a run which is cut short keeps its rows
                print(json.dumps({"machine": machine, "row": dataclasses.asdict(item)}), file=file)


options, inputs = arguments()
with inputs.resources:
    run_alone(inputs, *options.alone) if options.alone else report(options, inputs)
