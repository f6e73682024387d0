# Only headers and static libraries are used, so what is built needs none of these where it runs.

# Notes that the Debian package `package` gives `what`, for which `found` is the search's result.
function(require what package found)
  if(NOT found)
    set_property(GLOBAL APPEND PROPERTY MISSING_FILES ${what})
    set_property(GLOBAL APPEND PROPERTY MISSING_PACKAGES ${package})
  endif()
endfunction()

function(require_header header package)
  string(MAKE_C_IDENTIFIER "${package}_INCLUDE_DIR" variable)
  find_path(${variable} ${header})
  require(<${header}> ${package} ${${variable}})
  if(${variable})
    include_directories(SYSTEM ${${variable}})
  endif()
  set_property(GLOBAL APPEND PROPERTY BUILT_IN_PACKAGES ${package})
endfunction()

function(require_static_library name package)
  find_library(${name}_ARCHIVE lib${name}.a)
  require(lib${name}.a ${package} ${${name}_ARCHIVE})
  set_property(GLOBAL APPEND PROPERTY BUILT_IN_PACKAGES ${package})
endfunction()

# Names all that is missing at once, so that one command mends it.
function(stop_if_dependencies_are_missing)
  foreach(list FILES PACKAGES)
    get_property(${list} GLOBAL PROPERTY MISSING_${list})
    list(REMOVE_DUPLICATES ${list})
    list(JOIN ${list} " " ${list})
  endforeach()
  if(FILES)
    # CMake does not wrap an indented line.
    message(FATAL_ERROR "headrace cannot be built without ${FILES}. On Debian or Ubuntu, run:\n"
                        "  sudo apt-get install ${PACKAGES}")
  endif()
endfunction()

if(NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  find_program(ANY_COMPILER NAMES c++ g++ clang++)
  require("a C++ compiler" g++ ${ANY_COMPILER})
  stop_if_dependencies_are_missing()
endif()
enable_language(CXX)
find_package(Threads REQUIRED)

require_header(fmt/core.h libfmt-dev)
require_header(xxhash.h libxxhash-dev)
require_header(protozero/pbf_reader.hpp libprotozero-dev)
require_header(stb/stb_image.h libstb-dev)
require_header(hwy/highway.h libhwy-dev)
require_header(rapidjson/writer.h rapidjson-dev)

if(HEADRACE_PYTHON AND CMAKE_CROSSCOMPILING)
  # FindPython would take the version and the ABI of the Python that runs here.
  find_package(Python REQUIRED COMPONENTS Interpreter)
  set(Python_VERSION 3.12)
  set(Python_SOABI cp312-win_amd64)
  set(Python_SOSABI "")
  set(Python_INCLUDE_DIRS ${HEADRACE_WINDOWS}/python/include)
  foreach(name Module SABIModule)
    add_library(Python::${name} INTERFACE IMPORTED)
    target_include_directories(Python::${name} INTERFACE ${Python_INCLUDE_DIRS})
    target_link_libraries(Python::${name} INTERFACE ${HEADRACE_WINDOWS}/python/python3.dll)
  endforeach()
elseif(HEADRACE_PYTHON)
  # pip's build names the stable ABI's component, for a Python that is to use it.
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter
               OPTIONAL_COMPONENTS Development.Module ${SKBUILD_SABI_COMPONENT})
  require(<Python.h> python3-dev "${Python_Development.Module_FOUND}")
endif()
