#!/usr/bin/env bash
# Installs a real Triton, with its Python back end, into FOLDER, for the tests and the benchmark that
# compare with it. NVIDIA publishes one within PyPI's nvidia-pytriton; it needs NumPy 1.
# Usage: bench/server/install_triton.sh FOLDER
set -euo pipefail
folder=$(realpath --canonicalize-missing "$1")
server=$folder/package/pytriton/tritonserver
[ ! -e "$server/backends/python/triton_python_backend_stub" ] || exit 0

conda=$(command -v micromamba mamba conda | head -n 1) || true
[ -n "$conda" ] || { echo "Installing Triton needs micromamba, mamba or conda." >&2; exit 1; }
"$conda" create --quiet --yes --prefix "$folder/python" -c conda-forge python=3.12 'numpy<2' pip
"$folder/python/bin/python" -m pip install --quiet --no-deps --target "$folder/package" \
  nvidia-pytriton==0.7.0
cp "$server"/python_backend_stubs/3.12/* "$server/backends/python"
