#!/usr/bin/env bash
# Copies conda-forge's shaderc, with its notices, to where the library in that folder finds it. Run
# `tools/setup.sh portable` first.
#
#   tools/bundle_shaderc.sh PACKAGE_FOLDER
set -euo pipefail
target=$(realpath "$1")/shaderc
venv=$(dirname "$0")/../.venv
# These get names of their own, since a Vulkan driver may load other versions of them.
parts=(libglslang.so.16 libSPIRV-Tools.so libSPIRV-Tools-opt.so)

mkdir -p "$target"
for name in libshaderc.so.1 "${parts[@]}"; do
  own=$name
  [ "$name" = libshaderc.so.1 ] || own=headrace-$name
  install --strip "$venv/vulkan/lib/$name" "$target/$own"
  "$venv/bin/patchelf" --set-soname "$own" "$target/$own"
  for part in "${parts[@]}"; do
    "$venv/bin/patchelf" --replace-needed "$part" "headrace-$part" "$target/$own"
  done
done
for package in shaderc glslang spirv-tools; do
  unpacked=$("$venv/bin/python" -c 'import json, sys
print(json.load(sys.stdin)["extracted_package_dir"])' <"$(echo "$venv/vulkan/conda-meta/$package"-[0-9]*)")
  cp -rT "$unpacked/info/licenses" "$target/licenses-of-$package"
done
