#!/usr/bin/env bash
# Runs a Windows program under wine. `python` is the Windows one that setup.sh installs.
#
#   tools/windows/wine.sh build/windows/bin/headrace.exe info
#   tools/windows/wine.sh python -m pytest
set -euo pipefail
home=$(realpath "$(dirname "$0")/../../.venv")/windows

export WINEPREFIX=$home/wine WINEDEBUG=${WINEDEBUG:--all} LC_ALL=C.UTF-8 ORT_DISABLE_TELEMETRY=1
# Microsoft's own C runtime where it lies beside the program. Wine's WMI crashes Python's `platform`.
export WINEDLLOVERRIDES='ucrtbase,msvcp140,msvcp140_1,vcruntime140,vcruntime140_1=n,b;wbemprox,winedbg.exe,mscoree,mshtml=d'
# If the program started wine's services, they would hold its pipes open, and end with it.
mkdir -p "$WINEPREFIX"
if wineserver --persistent=30 </dev/null &>/dev/null; then wine wineboot </dev/null &>/dev/null; fi
[ "$1" != python ] || set -- "$home/python/python.exe" "${@:2}"
exec wine "$@"
