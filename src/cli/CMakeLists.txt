require_header(CLI/CLI.hpp libcli11-dev)
require_static_library(minizip libminizip-dev)
require_static_library(z zlib1g-dev)

add_executable(headrace_cli
  bench.cpp
  ceilings.cpp
  check.cpp
  compare.cpp
  elements.cpp
  exec.cpp
  info.cpp
  inputs.cpp
  inspect.cpp
  main.cpp
  npy.cpp
  npz.cpp
  profile.cpp
  profile_page.cpp
  progress.cpp
  report.cpp
  run.cpp
  step_kinds.cpp
)
file(READ profile_page.css style)
file(CONFIGURE OUTPUT profile_page.css.inc CONTENT [[R"css(@style@)css"]] @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS profile_page.css)
set_property(SOURCE profile_page.cpp PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(headrace_cli PRIVATE FMT_HEADER_ONLY
                                                HEADRACE_VERSION="${PROJECT_VERSION}")
target_link_libraries(headrace_cli PRIVATE headrace headrace_encoding headrace_os
                                           ${minizip_ARCHIVE} ${z_ARCHIVE})
if(WIN32)
  enable_language(RC)
  target_sources(headrace_cli PRIVATE windows/manifest.rc)
else()
  add_dependencies(headrace_cli headrace_audit)
endif()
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
