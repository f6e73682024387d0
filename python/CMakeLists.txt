if(NOT nanobind_DIR)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "The Python package cannot be built without nanobind. Run:\n"
                      "  ${Python_EXECUTABLE} -m pip install nanobind")
endif()

# The package is laid out whole in the build folder, from where it can be imported or copied.
set(package ${CMAKE_CURRENT_BINARY_DIR}/headrace)

nanobind_add_module(headrace_native STABLE_ABI NB_SUPPRESS_WARNINGS
  native/arrays.cpp
  native/binding.cpp
  native/module.cpp
  native/options.cpp
  native/owners.cpp
  native/running.cpp
)
target_link_libraries(headrace_native PRIVATE headrace_compat headrace headrace_os)
target_compile_definitions(headrace_native PRIVATE HEADRACE_VERSION="${PROJECT_VERSION}")
set_target_properties(headrace_native PROPERTIES
  OUTPUT_NAME _native
  LIBRARY_OUTPUT_DIRECTORY ${package}
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH $ORIGIN
)
# RPATH, since RUNPATH would hide the interpreter's own: under conda the system's older libstdc++
# would then be loaded, and packages imported after headrace would fail.
if(NOT WIN32)
  target_link_options(headrace_native PRIVATE LINKER:--disable-new-dtags)
endif()

# Each copy replaces the file rather than writing into it, which would crash a process using it.
function(add_to_package target source name)
  add_custom_command(OUTPUT ${package}/${name} DEPENDS ${source} VERBATIM
                     COMMAND install -D ${ARGN} ${source} ${package}/${name})
  target_sources(${target} PRIVATE ${package}/${name})
endfunction()

# Enough to import headrace and run models.
add_custom_target(headrace_module)
add_dependencies(headrace_module headrace_native)
add_to_package(headrace_module $<TARGET_FILE:headrace> ${CMAKE_SHARED_LIBRARY_PREFIX}headrace${CMAKE_SHARED_LIBRARY_SUFFIX})
file(GLOB sources CONFIGURE_DEPENDS headrace/*.py headrace/*.pyi headrace/py.typed)
list(FILTER sources EXCLUDE REGEX _shim.py$)
foreach(source ${sources})
  cmake_path(GET source FILENAME name)
  add_to_package(headrace_module ${source} ${name} --mode=644)
endforeach()

# The rest: the command, the stand-ins for ONNX Runtime, and the server's Python back end.
add_custom_target(headrace_python ALL)
add_dependencies(headrace_python headrace_module)
add_to_package(headrace_python $<TARGET_FILE:headrace_cli> headrace${CMAKE_EXECUTABLE_SUFFIX})
add_to_package(headrace_python ${CMAKE_CURRENT_SOURCE_DIR}/headrace/_onnxruntime_shim.py
               ort/onnxruntime/__init__.py --mode=644)
if(WIN32)
  add_to_package(headrace_python $<TARGET_FILE:headrace_ort_loader> ort/headrace_ort.dll)
  add_to_package(headrace_python $<TARGET_FILE:headrace_ort> ort/onnxruntime.dll)
else()
  add_to_package(headrace_python $<TARGET_FILE:headrace_audit> ort/libheadrace_audit.so)
  add_to_package(headrace_python $<TARGET_FILE:headrace_ort_loader> ort/libheadrace_ort.so)
  add_custom_command(OUTPUT ${package}/ort/libonnxruntime.so.1 DEPENDS headrace_ort headrace_ort_alias
    COMMAND install -D -t ${package}/ort $<TARGET_FILE_DIR:headrace_ort>/libonnxruntime.so*)
  target_sources(headrace_python PRIVATE ${package}/ort/libonnxruntime.so.1)
  # Where programs look for the C library within ONNX Runtime's package.
  add_to_package(headrace_python $<TARGET_FILE:headrace_ort_alias> ort/onnxruntime/capi/libonnxruntime.so)

  file(GLOB_RECURSE backend CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/backend backend/*.py)
  foreach(name ${backend})
    add_to_package(headrace_python ${CMAKE_CURRENT_SOURCE_DIR}/backend/${name} python_backend/${name}
                   --mode=644)
  endforeach()
endif()

# The folder may also hold the extensions of other Pythons, from earlier builds.
install(DIRECTORY ${package} DESTINATION . USE_SOURCE_PERMISSIONS COMPONENT python EXCLUDE_FROM_ALL
        PATTERN __pycache__ EXCLUDE PATTERN _native.*.so EXCLUDE)
install(TARGETS headrace_native LIBRARY DESTINATION headrace COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY ../include DESTINATION headrace COMPONENT python EXCLUDE_FROM_ALL)

# The notices of the libraries whose code is linked in.
get_property(built_in GLOBAL PROPERTY BUILT_IN_PACKAGES)
list(REMOVE_DUPLICATES built_in)
foreach(name ${built_in})
  file(REAL_PATH /usr/share/doc/${name}/copyright notice)
  install(FILES ${notice} DESTINATION headrace/licenses RENAME ${name}.txt
          COMPONENT python EXCLUDE_FROM_ALL OPTIONAL)
endforeach()
