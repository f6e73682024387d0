#!/usr/bin/env bash
# Runs clang-tidy on files side by side, and prints only its findings.
#
#   tools/tidy.sh BUILD_DIR JOBS FILE...
set -euo pipefail
build=$1 jobs=$2
shift 2

# Files that this build leaves out have no compile command.
built=()
for file; do ! grep -qF "/$file\"" "$build/compile_commands.json" || built+=("$file"); done
set -- "${built[@]}"

echo "clang-tidy: $# files"
# shellcheck disable=SC2016 # The inner shell expands these.
printf '%s\0' "$@" | xargs -0 -n 1 -P "$jobs" bash -c \
  'report=$(clang-tidy-22 --quiet -p "$0" "$1" 2>&1) || { echo "$report"; exit 1; }' "$build"
