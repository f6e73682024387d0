# The toolchain file for Windows on x86-64: MinGW-w64's GCC on the Universal C Runtime, as
# tools/windows/setup.sh installs it.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)

file(REAL_PATH ${CMAKE_CURRENT_LIST_DIR}/../.venv/windows HEADRACE_WINDOWS)
set(CMAKE_C_COMPILER ${HEADRACE_WINDOWS}/compiler/bin/x86_64-w64-mingw32-gcc)
set(CMAKE_CXX_COMPILER ${HEADRACE_WINDOWS}/compiler/bin/x86_64-w64-mingw32-g++)
set(CMAKE_RC_COMPILER ${HEADRACE_WINDOWS}/compiler/bin/x86_64-w64-mingw32-windres)

set(CMAKE_PREFIX_PATH ${HEADRACE_WINDOWS}/libraries)
set(CMAKE_FIND_USE_CMAKE_SYSTEM_PATH OFF)
