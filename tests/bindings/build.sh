#!/usr/bin/env bash
# Builds ONNX Runtime's own Java, C# and Node bindings, each with its program from this folder,
# after `tools/setup.sh test bindings`. No native runtime is put with them.
#
#   tests/bindings/build.sh FOLDER
set -euo pipefail
here=$(realpath "$(dirname "$0")")
tools=$here/../../.venv
source=$tools/onnxruntime-source
mkdir -p "$1"
cd "$1"
native=(-shared -fPIC -w -I. -I"$source"/include{,/onnxruntime{,/core/session}}
  -Wl,--no-as-needed -L"$tools/onnxruntime-cpp/lib" -lonnxruntime -Wl,-rpath,\$ORIGIN)
echo '#define ORT_VERSION "1.21"' >onnxruntime_config.h

build_java() {
  local jdk=$tools/languages/lib/jvm sources
  mapfile -t sources < <(find "$source"/java/src/main/{java,jvm} -name '*.java')
  "$jdk/bin/javac" -nowarn -d java -h . "${sources[@]}" "$here/Check.java"
  # Debian's source has no headers for training.
  mapfile -t sources < <(find "$source/java/src/main/native" -name '*.c' ! -name '*Training*')
  cc -I"$jdk"/include{,/linux} "${sources[@]}" "${native[@]}" -o java/libonnxruntime4j_jni.so
}

# With the compiler alone, since a project file would restore packages from NuGet.
build_csharp() {
  local dotnet=$tools/languages/lib/dotnet references runtime
  references=("$dotnet"/packs/Microsoft.NETCore.App.Ref/*/ref/*/*.dll)
  runtime=$(basename "$dotnet"/shared/Microsoft.NETCore.App/*)
  mkdir -p csharp
  DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 "$dotnet/dotnet" "$dotnet"/sdk/*/Roslyn/bincore/csc.dll \
    -nologo -unsafe -warn:0 "${references[@]/#/-r:}" -out:csharp/check.dll \
    -recurse:"$source/csharp/src/Microsoft.ML.OnnxRuntime/*.shared.cs" "$here/check.cs"
  cat >csharp/check.runtimeconfig.json <<JSON
{"runtimeOptions": {"framework": {"name": "Microsoft.NETCore.App", "version": "$runtime"},
                    "configProperties": {"System.Globalization.Invariant": true}}}
JSON
}

build_node() {
  local package=node/node_modules/onnxruntime-node
  local addon=$package/bin/napi-v3/linux/x64
  mkdir -p $addon
  c++ -std=c++17 -DNAPI_VERSION=6 -DORT_API_MANUAL_INIT -I"$tools/languages/include/node" \
    -I"$source" "$source"/js/node/src/*.cc "${native[@]}" \
    -o $addon/onnxruntime_binding.node
  esbuild --log-level=error --bundle --platform=node "$source/js/node/lib/index.ts" \
    --alias:onnxruntime-common="$source/js/common/lib/index.ts" --outfile=$package/dist/index.js
  echo '{"main": "dist/index.js"}' >$package/package.json
  cp "$here/check.js" node
}

for language in java csharp node; do "build_$language"; done
