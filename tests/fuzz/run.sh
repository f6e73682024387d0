#!/usr/bin/env bash
# Runs a fuzz target. The corpus grows from one run to the next, and an
# input that fails is saved in FOLDER/findings.
#
#   tests/fuzz/run.sh FOLDER TARGET SECONDS [LIBFUZZER_FLAG...]
set -euo pipefail
folder=$1 target=$2 seconds=$3
shift 3
mkdir -p "$folder/corpus/$target" "$folder/findings"
export HEADRACE_FUZZ_REPOSITORY=$folder/seeds/repository
# Recording where each block was allocated is slow. A replay can do it.
export ASAN_OPTIONS=malloc_context_size=0 UBSAN_OPTIONS=print_stacktrace=1
time "$folder/bin/fuzz_$target" -max_total_time="$seconds" -timeout=60 -max_len=8192 \
  -malloc_limit_mb=256 \
  -print_final_stats=1 -print_funcs=0 -artifact_prefix="$folder/findings/$target-" "$@" \
  "$folder/corpus/$target" "$folder/seeds/$target" 2>&1 | tee "$folder/$target.log" |
  grep -av -e '^#[0-9]*.\(NEW\|REDUCE\|pulse\)' -e '^"'
