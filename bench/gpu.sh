#!/usr/bin/env bash
# On a machine with a GPU, torch and CuPy: builds edgefr, runs the GPU tests and benchmarks, and prints a table.
# With no network, put wheels of msgspec, platformdirs and xxhash in a folder and name it in WHEELS.
set -euo pipefail
cd "$(dirname "$0")/.."
site=$PWD/build/gpu-site out=${OUT:-build}
install=(python3 -m pip install --quiet --upgrade --target "$site" --no-deps)
if [ -n "${WHEELS:-}" ]; then
  "${install[@]}" --no-index --no-build-isolation "$WHEELS"/*.whl .
else
  "${install[@]}" msgspec platformdirs xxhash .
fi
export PYTHONPATH=$site EDGEFR_MODELS=${EDGEFR_MODELS:-${EDGEFR_SHARED:-../shared}/models}
python3 -c "from edgefr.backends.choose import open_backend; open_backend('cuda')"
status=0
python3 -m pytest -q -m gpu --tb=short $(grep -l "mark.gpu" tests/test_*.py) || status=$?
python3 -m bench --device cuda --seconds 1 --json "$out/gpu.json" "$@"
exit $status
