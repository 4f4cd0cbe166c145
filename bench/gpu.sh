#!/usr/bin/env bash
# Tests and times edgefr on a machine that has a GPU and no network. docs/performance.md has the details.
#   bench/gpu.sh stage    where there is a network: fills gpu-kit/ with what that machine lacks
#   bench/gpu.sh          on that machine, in a copy of the checkout with gpu-kit/: builds, tests and times
set -euo pipefail
cd "$(dirname "$0")/.."
if [ "${1:-}" = stage ]; then
  exec python3 -m bench.gpu_kit "${@:2}"
fi

work=$PWD/build/gpu
out=$(realpath -m "${OUT:-$work/results}")
[ -d gpu-kit/wheels ] || { echo "gpu-kit/ is missing: run 'bench/gpu.sh stage' first, and bring it along" >&2; exit 2; }
rm -rf "$work/site" "$work/inputs"
mkdir -p "$work/site" "$out"
export PYTHONPATH=$work/site PYTHONUNBUFFERED=1 EDGEFR_SHARED=$PWD/gpu-kit EDGEFR_MODELS=$PWD/gpu-kit/models
export EDGEFR_CACHE=$work/cache XDG_STATE_HOME=$work/state

echo "== building"
install=(python3 -m pip install --quiet --no-index --no-deps --no-compile --no-cache-dir --upgrade --target "$work/site")
"${install[@]}" gpu-kit/wheels/*.whl
"${install[@]}" --no-build-isolation .

# From outside the checkout, whose edgefr/ lacks the compiled module and would hide the one that was just built.
ln -s "$PWD/bench" "$work/site/bench"
cd "$work"
exec python3 -m bench.gpu_run --out "$out" --spent "$SECONDS" "$@"
