if(WIN32) # Its loader has no such hook.
  return()
endif()

# The loader puts this into every process of `headrace exec`, so it needs the C library alone.
add_library(headrace_audit MODULE audit.cpp)
target_compile_options(headrace_audit PRIVATE -fno-exceptions -fno-sanitize=all)
target_link_options(headrace_audit PRIVATE -fno-sanitize=all -nodefaultlibs)
target_link_libraries(headrace_audit PRIVATE c gcc)
set_target_properties(headrace_audit PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/ort)
