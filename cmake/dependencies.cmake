# Only headers are used, so the library needs none of these where it runs.
function(require_header header package)
  string(MAKE_C_IDENTIFIER "${package}_INCLUDE_DIR" variable)
  find_path(${variable} ${header})
  if(NOT ${variable})
    message(FATAL_ERROR "<${header}> was not found. Install it: sudo apt-get install ${package}")
  endif()
  include_directories(SYSTEM ${${variable}})
endfunction()

require_header(fmt/core.h libfmt-dev)
require_header(xxhash.h libxxhash-dev)
require_header(protozero/pbf_reader.hpp libprotozero-dev)
require_header(hwy/highway.h libhwy-dev)

find_package(Threads REQUIRED)
