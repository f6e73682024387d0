#!/usr/bin/env bash
# Runs the GPU pack: ./run [cpp] [python] [endurance] [sanitize] [accuracy] [bench], or with no
# argument all of them.
# It goes on past a failure. The Python parts need the packages that docs/performance.md lists.
set -uo pipefail
cd "$(dirname "$0")" || exit
python=${PYTHON:-python3}
jobs=$(env -u OMP_NUM_THREADS nproc) # That variable would cap the count.
export PYTHONPATH=$PWD/python

# The binding is the only part that is tied to one version of Python.
build_binding() {
  "$python" -c 'import headrace' 2>/dev/null && return
  local nanobind headers suffix version
  nanobind=$("$python" -c 'import nanobind; print(nanobind.__path__[0])')
  headers=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
  suffix=$("$python" -c 'import sysconfig; print(sysconfig.get_config_var("EXT_SUFFIX"))')
  version=$(python/headrace/headrace --version | grep -o '[0-9][0-9.]*')
  c++ -std=c++20 -O2 -shared -fPIC -fvisibility=hidden -fno-strict-aliasing \
    -DHEADRACE_VERSION="\"$version\"" -Iinclude -I"$headers" -I"$nanobind/include" \
    -I"$nanobind/ext/robin_map/include" python/native/*.cpp "$nanobind/src/nb_combined.cpp" \
    -Lpython/headrace -lheadrace -Wl,-rpath,\$ORIGIN -o "python/headrace/_native$suffix"
}

# Usage: in_shards LOG FILTER [TOOL...]   Runs those C++ tests, shuffled, on every core.
in_shards() {
  local log=$1 filter=$2
  shift 2
  seq 0 $((jobs - 1)) | GTEST_TOTAL_SHARDS=$jobs xargs -P "$jobs" -I{} env GTEST_SHARD_INDEX={} \
    "$@" bin/headrace_tests --gtest_brief=1 --gtest_shuffle --gtest_random_seed=$((RANDOM + 1)) \
    --gtest_filter="$filter" >"$log" 2>&1
  local status=$?
  grep -E '^\[  FAILED  \] [A-Za-z]' "$log" | sort -u
  awk '/^\[  PASSED  \]/ { passed += $4 } /^\[  SKIPPED \] [0-9]/ { skipped += $4 }
       END { print passed + 0, "passed,", skipped + 0, "skipped; details are in", FILENAME }' "$log"
  return $status
}

run_cpp() { in_shards cpp.log '-QuietGpu.*'; }

# These need the GPU to themselves, or many fresh processes.
run_endurance() {
  build_binding &&
    bin/headrace_tests --gtest_brief=1 --gtest_filter='QuietGpu.*' &&
    seq 30 | xargs -P 6 -I{} bin/headrace_tests --gtest_brief=1 \
      --gtest_filter='*SixteenThreads*cuda' | grep -c 'PASSED  ] 1 test' &&
    "$python" -m pytest --quiet --full -m full tests/python/package/test_frameworks.py
}

run_sanitize() {
  local tool=(compute-sanitizer --error-exitcode 9 --report-api-errors no) status=0
  local kernels='*EveryCase*cuda_tf32*:*EveryBackend*cuda_tf32*:*EveryVariant*'
  local calls='*Running*cuda:*CustomOperators*cuda:Capture.*:GpuMemory.*:CudaOperators.*:*Stream*'
  # The sanitizer lets no stream overtake another, and one test faults on purpose.
  local unfit='*HeldUp*:*DefaultStream:*IsNotReused*:*Lanes*:*Cancel*:*Poison*'
  in_shards memcheck.log "$kernels:$calls-$unfit" "${tool[@]}" --tool memcheck || status=1
  in_shards racecheck.log "$kernels" "${tool[@]}" --tool racecheck || status=1
  grep -h SUMMARY memcheck.log racecheck.log | sort | uniq -c
  return $status
}

run_python() { build_binding && "$python" -m pytest --quiet --numprocesses "$jobs"; }
run_accuracy() { build_binding && "$python" bench/cuda/accuracy.py; }
run_bench() {
  build_binding && "$python" bench/cuda/speed.py && "$python" bench/cuda/calls.py &&
    "$python" bench/cuda/quantized.py
}

[ $# -gt 0 ] || set -- cpp python endurance sanitize accuracy bench
python/headrace/headrace info | grep '^cuda:' || { python/headrace/headrace info; exit 1; }
failed=()
for part in "$@"; do
  echo "== $part"
  "run_$part" || failed+=("$part")
done
[ ${#failed[@]} -eq 0 ] || { echo "Failed: ${failed[*]}"; exit 1; }
