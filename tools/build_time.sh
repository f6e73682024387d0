#!/usr/bin/env bash
# Says how long a build will take, if that is a minute or more.
#
#   tools/build_time.sh FOLDER JOBS TARGET
set -euo pipefail
folder=$1 jobs=$2 target=$3
seconds_per_file=2 # The mean over the library's files, on one core of a virtual machine.

# A dry run of the usual manifest stops at CMake's check of its globs, so this reads a copy.
cp "$folder/build.ninja" "$folder/dry_run.ninja"
files=$(ninja -C "$folder" -f dry_run.ninja -n "$target" | grep -c 'Building CXX' || true)
minutes=$(((files * seconds_per_file / jobs + 30) / 60))
[ "$minutes" = 0 ] ||
  echo "Compiling $files files, $jobs at a time: about $minutes min, or less if ccache has them."
