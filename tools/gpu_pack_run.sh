#!/usr/bin/env bash
# Runs the GPU pack: ./run [cpp] [python] [endurance] [sanitize] [accuracy] [bench], or with no
# argument all of them. [vulkan] [vulkan_python] [vulkan_bench] do the same through Vulkan, on any
# maker's GPU. `./run binding` only builds the Python binding, and needs no GPU.
# It goes on past a failure. tools/gpu_pack_needs.txt lists what each part needs.
set -uo pipefail
cd "$(dirname "$0")" || exit
python=${PYTHON:-python3}
jobs=$(env -u OMP_NUM_THREADS nproc) # That variable would cap the count.
export PYTHONPATH=$PWD/python ORT_DISABLE_TELEMETRY=1 HEADRACE_SHADERC_DIR=$PWD/python/headrace/shaderc
ldconfig -p | grep libvulkan.so.1 >/dev/null || export LD_LIBRARY_PATH=$PWD/loader:${LD_LIBRARY_PATH:-}

# Usage: is_installed module|program NAME
declare -A found
is_installed() {
  if [ -z "${found[$2]:-}" ]; then
    found[$2]=no
    case $1 in
      module) "$python" -c "import $2" 2>/dev/null && found[$2]=yes ;;
      program) command -v "$2" >/dev/null && found[$2]=yes ;;
    esac
  fi
  [ "${found[$2]}" = yes ]
}

# Usage: has_needs PART   Names all that the part needs and that is not here.
has_needs() {
  local kind name package parts status=0
  while read -r kind name package parts; do
    [[ $kind != \#* && " $parts " == *" $1 "* ]] || continue
    is_installed "$kind" "$name" && continue
    echo "The $1 part needs the $kind $name: install $package"
    status=1
  done <tools/gpu_pack_needs.txt
  return $status
}

has_binding() { "$python" -c 'import headrace' 2>/dev/null; }

# The binding is the only part that is tied to versions of Python.
run_binding() { has_binding || { tools/build_binding.sh "$python" && "$python" -c 'import headrace'; }; }

# Usage: in_shards LOG FILTER [TOOL...]   Runs those C++ tests, shuffled, on every core.
in_shards() {
  local log=$1 filter=$2
  shift 2
  seq 0 $((jobs - 1)) | GTEST_TOTAL_SHARDS=$jobs xargs -P "$jobs" -I{} env GTEST_SHARD_INDEX={} \
    "$@" bin/headrace_tests --gtest_brief=1 --gtest_shuffle --gtest_random_seed=$((RANDOM + 1)) \
    --gtest_filter="$filter" >"$log" 2>&1
  local status=$?
  grep -E '^\[  FAILED  \] [A-Za-z]' "$log" | sort -u
  awk -f tools/fold_skips.awk "$log" | grep -E '^[0-9]+ skipped: '
  awk '/^\[  PASSED  \]/ { passed += $4 } /^\[  SKIPPED \] [0-9]/ { skipped += $4 }
       END { print passed + 0, "passed,", skipped + 0, "skipped; details are in", FILENAME }' "$log"
  return $status
}

run_cpp() { in_shards cpp.log '-QuietGpu.*:*HugeTensors*:*ulkan*'; }
run_vulkan() { GTEST_ALSO_RUN_DISABLED_TESTS=1 in_shards vulkan.log '*ulkan*'; }

# These need the GPU to themselves, or many fresh processes.
run_endurance() {
  run_binding &&
    bin/headrace_tests --gtest_brief=1 --gtest_filter='QuietGpu.*:*HugeTensors*' |
    awk -f tools/fold_skips.awk &&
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

run_python() { run_binding && "$python" -m pytest --quiet --numprocesses "$jobs"; }
run_vulkan_python() {
  run_binding && "$python" -m pytest --quiet --numprocesses "$jobs" --vulkan -k vulkan
}
run_vulkan_bench() {
  run_binding && "$python" bench/vulkan/speed.py && "$python" bench/vulkan/four_bits.py
}
run_accuracy() { run_binding && "$python" bench/cuda/accuracy.py; }
run_bench() {
  run_binding && "$python" bench/cuda/speed.py && "$python" bench/cuda/calls.py &&
    "$python" bench/cuda/quantized.py
}

[ $# -gt 0 ] || set -- cpp python endurance sanitize accuracy bench
ready=()
failed=()
for part in "$@"; do
  declare -F "run_$part" >/dev/null || { echo "There is no part named '$part'"; exit 2; }
  is_ready=yes
  has_needs "${part#vulkan_}" || is_ready=no
  case $part in
    *python | endurance | accuracy | *bench) has_binding || has_needs binding || is_ready=no ;;
  esac
  if [ $is_ready = yes ]; then ready+=("$part"); else failed+=("$part"); fi
done
if [ "$*" != binding ] && ! python/headrace/headrace info | grep -E '^(cuda|vulkan):'; then
  python/headrace/headrace info
  exit 1
fi
for part in "${ready[@]}"; do
  echo "== $part"
  "run_$part" || failed+=("$part")
done
[ ${#failed[@]} -eq 0 ] || { echo "Failed: ${failed[*]}"; exit 1; }
