#!/usr/bin/env bash
# Runs the GPU pack: ./run [cpp] [python] [accuracy] [bench]. With no argument, all four.
# It goes on past a failure. The Python parts need the packages that docs/performance.md lists.
set -uo pipefail
cd "$(dirname "$0")" || exit
python=${PYTHON:-python3}
jobs=$(nproc)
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

run_cpp() {
  seq 0 $((jobs - 1)) | GTEST_TOTAL_SHARDS=$jobs xargs -P "$jobs" -I{} \
    env GTEST_SHARD_INDEX={} bin/headrace_tests --gtest_brief=1 --gtest_shuffle \
    --gtest_random_seed=$((RANDOM + 1)) --gtest_filter='-QuietGpu.*' >cpp.log 2>&1
  local status=$?
  bin/headrace_tests --gtest_brief=1 --gtest_filter='QuietGpu.*' >>cpp.log 2>&1 || status=1
  grep -E '^\[  FAILED  \] [A-Za-z]' cpp.log | sort -u
  awk '/^\[  PASSED  \]/ { passed += $4 } /^\[  SKIPPED \] [0-9]/ { skipped += $4 }
       END { print passed + 0, "passed,", skipped + 0, "skipped; details are in cpp.log" }' cpp.log
  return $status
}

run_python() { build_binding && "$python" -m pytest --quiet --numprocesses "$jobs"; }
run_accuracy() { build_binding && "$python" bench/gpu_accuracy.py; }
run_bench() { build_binding && "$python" bench/gpu.py; }

[ $# -gt 0 ] || set -- cpp python accuracy bench
python/headrace/headrace info | grep '^cuda:' || { python/headrace/headrace info; exit 1; }
failed=()
for part in "$@"; do
  echo "== $part"
  "run_$part" || failed+=("$part")
done
[ ${#failed[@]} -eq 0 ] || { echo "Failed: ${failed[*]}"; exit 1; }
