"""Runs the GPU tests and the benchmarks against a deadline. `bench/gpu.sh` starts it, once edgefr is built.

Exporting and compiling networks takes most of the time, and needs no quiet. So a first phase does that for every
target at once, beside the tests, and fills the caches. The second has the machine to itself, and times the targets
and then other rows until the time is up. Each benchmark is a process of its own, so that one failure loses no other.
"""

from __future__ import annotations

import argparse
import atexit
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from bench.gpu_targets import TARGETS, table
from bench.timing import HEADER, Row, line
from edgefr.backends.choose import BACKENDS, backend_problem

TESTS = Path(__file__).resolve().parents[1] / "tests"
_PREPARING_SHARE = 0.6  # of the time, at most
_CLOSING_SECONDS = 10
# After the targets: a benchmark, and which of its rows.
_OTHER_ROWS = (
    ("explanations", "Python"),
    ("frames", "(1080|2160), Python"),
    ("ir100", "two crops.*strongest"),
    ("transactions", "Python"),
)


class Job:
    """A Python process and its children, whose output is added to a log."""

    def __init__(self, name: str, words: list[str], log: Path, **variables: str) -> None:
        self.name, self._log = name, log
        with log.open("a") as output:
            self._process = subprocess.Popen(
                [sys.executable, *words],
                stdout=output,
                stderr=subprocess.STDOUT,
                env=os.environ | variables,
                start_new_session=True,
            )
        atexit.register(self._stop)  # Ctrl-C does not reach its session

    def _stop(self) -> None:
        atexit.unregister(self._stop)
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def finish(self, deadline: float) -> str:
        """Waits for it, stops it at the deadline, and says how it ended: done, failed or out of time."""
        try:
            ending = "failed" if self._process.wait(max(0, deadline - time.monotonic())) else "done"
        except subprocess.TimeoutExpired:
            ending = "out of time"
        self._stop()
        print(f"{self.name}: {ending}")
        if ending == "failed":
            print(*self._log.read_text().splitlines()[-15:], sep="\n")
        return ending


class Run:
    def __init__(self, args: argparse.Namespace) -> None:
        start, seconds = time.monotonic() - args.spent, 60 * args.minutes
        self._prepared_by, self._deadline = start + _PREPARING_SHARE * seconds, start + seconds - _CLOSING_SECONDS
        self._simulate, self._out = args.simulate, args.out
        self._rows_file = args.out / "rows.jsonl"
        for name in ("rows.jsonl", "tables.md", "tests.log", "preparing.log", "timing.log"):
            (args.out / name).write_text("")
        # The stand-in has every backend, but a rehearsal only needs to show that each row works.
        self._backends = ["torch"] if args.simulate else [n for n in BACKENDS["cuda"] if not backend_problem("cuda", n)]
        self._targets = {
            benchmark: "|".join(target.pattern for target in TARGETS if target.benchmark == benchmark)
            for benchmark in dict.fromkeys(target.benchmark for target in TARGETS)
        }
        self._with_networks = {name: only for name, only in self._targets.items() if name != "masking"}

    def _benchmark(self, name: str, only: str, backends: list[str], timed: bool) -> Job:
        words = ["-m", "bench", name, "--only", only, "--device", "cuda", *(f"--backend={n}" for n in backends)]
        words += ["--seconds", "1" if timed else "0.01", *(["--json", str(self._rows_file)] if timed else [])]
        (folder := Path("inputs", name).absolute()).mkdir(parents=True, exist_ok=True)  # kept for the second phase
        variables = {"EDGEFR_BENCH_FOLDER": str(folder)}
        if self._simulate:
            words = ["-m", "stand_in", *words[1:], "--repeats", "1"]
            variables["PYTHONPATH"] = os.pathsep.join([os.environ["PYTHONPATH"], str(TESTS)])
        log = self._out / ("timing.log" if timed else "preparing.log")
        return Job(f"{'timing' if timed else 'preparing'} {name} on {', '.join(backends)}", words, log, **variables)

    def test_and_prepare(self) -> bool:
        """Whether every GPU test ran and passed."""
        workers = max(1, min(8, len(os.sched_getaffinity(0)) // 2))
        words = ["-m", "pytest", str(TESTS), "-m", "gpu", "--strict-gpu", "--tb=short", "-p", "no:cacheprovider"]
        words += [
            f"--numprocesses={workers}",
            "--dist=worksteal",
            "--durations=15",
            *(["--simulate"] if self._simulate else []),
        ]
        tests = Job("tests", words, self._out / "tests.log", OMP_NUM_THREADS="2")
        preparing = [self._benchmark(name, only, self._backends, False) for name, only in self._with_networks.items()]
        for job in preparing:
            job.finish(self._prepared_by)
        return tests.finish(self._prepared_by) == "done"

    def time(self) -> bool:
        """Whether every target was measured, and no benchmark failed."""
        # Every target gets a row on the default backend before any gets a second, on one that is slower to start.
        default, *others = self._backends
        plan = [(name, only, default) for name, only in self._targets.items()]
        plan += [(name, only, backend) for backend in others for name, only in self._with_networks.items()]
        plan += [(name, only, default) for name, only in _OTHER_ROWS]
        endings = []
        for name, only, backend in plan:
            if time.monotonic() < self._deadline:
                endings.append(self._benchmark(name, only, [backend], True).finish(self._deadline))
                (self._out / "tables.md").write_text(self.tables())
        return "failed" not in endings and all(target.rows_in(self._rows()) for target in TARGETS)

    def _records(self) -> list[dict]:
        return [json.loads(text) for text in self._rows_file.read_text().splitlines()]

    def _rows(self) -> list[Row]:
        return [Row(**record["row"]) for record in self._records()]

    def tables(self) -> str:
        machine = ", ".join(f"{k} {v}" for record in self._records()[:1] for k, v in record["machine"].items())
        tests = (self._out / "tests.log").read_text().splitlines()
        summary = [text for text in tests if text.startswith("not tested")] + tests[-1:]
        every_row = "\n".join([HEADER, *map(line, self._rows())])
        return "\n\n".join([machine, every_row, table(self._rows()), "\n".join(summary)]) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/gpu.sh", description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=8, help="for everything, the build included; default: 8")
    parser.add_argument("--simulate", action="store_true", help="rehearse on the stand-in GPU; the times mean nothing")
    parser.add_argument("--out", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--spent", type=float, default=0, help=argparse.SUPPRESS)  # seconds, on the build
    args = parser.parse_args()
    if not args.simulate and (problem := backend_problem("cuda", "torch")):
        sys.exit(f"cannot use the GPU: {problem}")
    run = Run(args)
    print("== testing, and compiling the networks")
    passed = run.test_and_prepare()
    print("== timing")
    measured = run.time()
    print(f"\n{run.tables()}\nThe rows and the logs are in {args.out}.")
    if not (passed and measured):
        sys.exit("FAILED: " + ("a benchmark failed, or a target has no row" if passed else "the tests did not pass"))


if __name__ == "__main__":
    main()
