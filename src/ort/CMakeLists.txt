add_library(headrace_ort_api OBJECT
  custom_operators.cpp
  devices.cpp
  environment.cpp
  kernel_context.cpp
  memory.cpp
  options.cpp
  running.cpp
  session.cpp
  table.cpp
  types.cpp
  values.cpp
)
target_compile_definitions(headrace_ort_api PRIVATE HEADRACE_VERSION="${PROJECT_VERSION}")
target_link_libraries(headrace_ort_api PUBLIC headrace_compat headrace_os)

# It holds its own copy of the engine, since programs copy this one file into their own folders.
add_library(headrace_ort SHARED)
target_link_libraries(headrace_ort PRIVATE headrace_ort_api headrace_compat headrace_runtime)
target_link_options(headrace_ort PRIVATE -s LINKER:--exclude-libs,ALL)
set_target_properties(headrace_ort PROPERTIES OUTPUT_NAME onnxruntime)

# The same API on the shared library, for the custom operators that Python and the server load.
add_library(headrace_ort_loader MODULE)
target_link_libraries(headrace_ort_loader PRIVATE headrace_ort_api headrace_compat headrace)
set_target_properties(headrace_ort_loader PROPERTIES OUTPUT_NAME headrace_ort INSTALL_RPATH $ORIGIN/..)

if(WIN32)
  target_sources(headrace_ort PRIVATE onnxruntime.def)
  set_target_properties(headrace_ort headrace_ort_loader PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/ort
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/ort)
  return()
endif()

# A program asks for symbols of the version that it was linked against, such as VERS_1.17.3. With an
# empty node for each release, and symbols of no version, the library serves them all. C++ symbols
# stay inside, so that they never mix with those of a libheadrace.so in the same process.
set(nodes "HEADRACE { local: _Z*; };\n")
set(old_names "")
foreach(minor RANGE 7 40)
  foreach(patch RANGE 0 4)
    string(APPEND nodes "VERS_1.${minor}.${patch} { };\n")
    if(minor LESS 19 AND patch LESS 4) # Until then, the soname was that of the release too.
      list(APPEND old_names libonnxruntime.so.1.${minor}.${patch})
    endif()
  endforeach()
endforeach()
set(versions ${CMAKE_CURRENT_BINARY_DIR}/versions.map)
file(CONFIGURE OUTPUT ${versions} CONTENT "${nodes}")

function(as_onnxruntime target)
  target_link_options(${target} PRIVATE LINKER:--version-script=${versions} LINKER:-z,nodelete)
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/ort
    BUILD_WITH_INSTALL_RPATH ON)
endfunction()

set_target_properties(headrace_ort PROPERTIES SUFFIX .so.1)
as_onnxruntime(headrace_ort)
add_custom_command(TARGET headrace_ort POST_BUILD VERBATIM
  COMMAND ln -sf libonnxruntime.so.1 $<TARGET_FILE_DIR:headrace_ort>/libonnxruntime.so)
as_onnxruntime(headrace_ort_loader)

# A wheel cannot hold links, so each older name is a copy of a tiny library that loads the real one.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(headrace_ort_alias MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
target_link_libraries(headrace_ort_alias PRIVATE -Wl,--no-as-needed headrace_ort -Wl,--as-needed)
as_onnxruntime(headrace_ort_alias)
# The Python package has a copy two folders down.
set_property(TARGET headrace_ort_alias PROPERTY INSTALL_RPATH "$ORIGIN;$ORIGIN/../..")
foreach(name ${old_names})
  add_custom_command(TARGET headrace_ort_alias POST_BUILD VERBATIM
    COMMAND install --strip $<TARGET_FILE:headrace_ort_alias> $<TARGET_FILE_DIR:headrace_ort>/${name})
endforeach()
