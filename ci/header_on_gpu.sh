#!/bin/bash
# Check Header on a GPU, on both hosts: generated kernels, the tests, the examples and the benchmarks.
# The logs go to the folder that is given. Set COUNT for another number of generated kernels.
cd "$(dirname "$0")/.." && ROOT=$PWD && mkdir -p "${1:?name a folder for the logs}" && cd "$1" || exit 2
PYTHON=${PYTHON:-python} HOSTS=${HOSTS:-"numba.cuda numba_cuda_mlir.cuda"} JOBS=$(($(nproc) / 2 + 1))
export NUMBA_LTO_WORKERS=1 NUMBA_LTO_CACHE_DIR=$(mktemp -d)
trap 'rm -r "$NUMBA_LTO_CACHE_DIR"' EXIT

example() {  # Each has a cache of its own, so that its first run is a first build.
    export NUMBA_LTO_CACHE_DIR=$NUMBA_LTO_CACHE_DIR/$EXAMPLE_HOST-$1
    $PYTHON "$ROOT/examples/$1/main.py" && $PYTHON "$ROOT/examples/$1/main.py" | tail -1
}

for host in $HOSTS; do
    export EXAMPLE_HOST=$host
    NUMBA_LTO_WORKERS=0 $PYTHON "$ROOT/tests/header/programs.py" $host --count "${COUNT:-1000}" \
        --jobs $JOBS >programs-$host.log 2>&1 &
    for name in path_tracer block_sort cub_and_curand thrust_through_nvcc; do
        example $name >$name-$host.log 2>&1 &
    done
done
$PYTHON -m pytest -q -n 4 -m gpu "$ROOT/tests/header" >tests.log 2>&1 &
wait

# The benchmarks need the GPU to themselves.
for host in $HOSTS; do
    export EXAMPLE_HOST=$host
    NUMBA_LTO_CACHE_DIR=$NUMBA_LTO_CACHE_DIR/$host-path_tracer $PYTHON "$ROOT/benchmarks/path_tracer.py"
    $PYTHON "$ROOT/benchmarks/header_calls.py" loops
done >benchmarks.log 2>&1
tail -n 3 -- *-*.log | cut -c1-200
grep -E '^(E  |FAILED|ERROR)| passed| failed' tests.log | tail -n 20 | cut -c1-200
tail -n 20 benchmarks.log | cut -c1-200
