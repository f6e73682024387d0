#!/usr/bin/env bash
# The Windows command, as HEADRACE_COMMAND for the server's tests. SIGTERM becomes Ctrl+C.
root=$(dirname "$0")/../..
"$root/tools/windows/wine.sh" "${WINDOWS_BUILD:-$root/build-windows}/python/headrace/headrace.exe" "$@" &
trap 'kill -INT $!' TERM INT
until wait $!; status=$?; ! kill -0 $! 2>/dev/null; do :; done
exit $status
