require_header(CLI/CLI.hpp libcli11-dev)
require_static_library(minizip libminizip-dev)
require_static_library(z zlib1g-dev)

add_executable(headrace_cli
  bench.cpp
  check.cpp
  elements.cpp
  info.cpp
  inputs.cpp
  inspect.cpp
  json.cpp
  main.cpp
  npy.cpp
  npz.cpp
  profile.cpp
  report.cpp
  run.cpp
)
target_compile_definitions(headrace_cli PRIVATE FMT_HEADER_ONLY
                                                HEADRACE_VERSION="${PROJECT_VERSION}")
target_link_libraries(headrace_cli PRIVATE headrace ${minizip_ARCHIVE} ${z_ARCHIVE})
if(HEADRACE_SERVER)
  target_sources(headrace_cli PRIVATE serve_flags.cpp)
  set_source_files_properties(main.cpp PROPERTIES COMPILE_DEFINITIONS HEADRACE_SERVER)
  target_link_libraries(headrace_cli PRIVATE headrace_server)
endif()
# The library lies beside the command in the Python package, and in ../lib otherwise.
set_target_properties(headrace_cli PROPERTIES
  OUTPUT_NAME headrace
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN;$ORIGIN/../lib"
)
