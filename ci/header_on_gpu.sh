#!/bin/bash
# Check Header on a GPU, on both hosts: generated kernels, the tests, the examples and the benchmarks.
# The logs go to the folder that is given. SMOKE=1 runs a sample of each, whose timings mean nothing.
cd "$(dirname "$0")/.." && ROOT=$PWD && mkdir -p "${1:?name a folder for the logs}" && cd "$1" || exit 2
PYTHON=${PYTHON:-python} HOSTS=${HOSTS:-"numba.cuda numba_cuda_mlir.cuda"} JOBS=$(($(nproc) / 2 + 1))
COUNT=1000 EXAMPLES="path_tracer block_sort cub_and_curand thrust_through_nvcc" TESTS=(-m gpu)
[ "$SMOKE" ] && COUNT=20 EXAMPLES="path_tracer block_sort" TESTS=(-m "gpu and not long" -k "not any_options")
CACHE=$(mktemp -d)
export NUMBA_LTO_WORKERS=1 NUMBA_LTO_CACHE_DIR=$CACHE/common
trap 'rm -r "$CACHE"' EXIT

example() {  # Each has a cache of its own, so that its first run is a first build.
    export NUMBA_LTO_CACHE_DIR=$CACHE/$EXAMPLE_HOST-$1
    $PYTHON "$ROOT/examples/$1/main.py" && $PYTHON "$ROOT/examples/$1/main.py" | tail -1
}

benchmarks() {
    [ "$SMOKE" ] || export NUMBA_LTO_CACHE_DIR=$CACHE/$EXAMPLE_HOST-path_tracer
    $PYTHON "$ROOT/benchmarks/path_tracer.py"
    $PYTHON "$ROOT/benchmarks/header_calls.py" loops
}

for host in $HOSTS; do
    export EXAMPLE_HOST=$host
    $PYTHON "$ROOT/tests/header/programs.py" $host --count $COUNT --jobs $JOBS >programs-$host.log 2>&1 &
    for name in $EXAMPLES; do
        example $name >$name-$host.log 2>&1 &
    done
    [ "$SMOKE" ] && benchmarks >benchmarks-$host.log 2>&1 &
done
$PYTHON -m pytest -q -n 4 "${TESTS[@]}" "$ROOT/tests/header" >tests.log 2>&1 &
wait

if [ -z "$SMOKE" ]; then  # the benchmarks need the GPU to themselves
    for host in $HOSTS; do
        (EXAMPLE_HOST=$host benchmarks) >benchmarks-$host.log 2>&1
    done
fi
tail -n 5 -- *-*.log | cut -c1-200
grep -E '^(E  |FAILED|ERROR)| passed| failed' tests.log | tail -n 20 | cut -c1-200
