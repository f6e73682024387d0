# Only headers and static libraries are used, so what is built needs none of these where it runs.
function(require_header header package)
  string(MAKE_C_IDENTIFIER "${package}_INCLUDE_DIR" variable)
  find_path(${variable} ${header})
  if(NOT ${variable})
    message(FATAL_ERROR "<${header}> was not found. Install it: sudo apt-get install ${package}")
  endif()
  include_directories(SYSTEM ${${variable}})
endfunction()

function(require_static_library name package)
  find_library(${name}_ARCHIVE lib${name}.a)
  if(NOT ${name}_ARCHIVE)
    message(FATAL_ERROR "lib${name}.a was not found. Install it: sudo apt-get install ${package}")
  endif()
endfunction()

require_header(fmt/core.h libfmt-dev)
require_header(xxhash.h libxxhash-dev)
require_header(protozero/pbf_reader.hpp libprotozero-dev)
require_header(hwy/highway.h libhwy-dev)
require_header(rapidjson/writer.h rapidjson-dev)

find_package(Threads REQUIRED)
