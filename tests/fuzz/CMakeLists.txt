# libFuzzer targets. A build without `fuzzer-no-link` only compiles them, so that they stay in step.
if(WIN32)
  return()
endif()

function(add_fuzz_target name)
  cmake_parse_arguments(FUZZ "" "" "SOURCES;PRODUCT_SOURCES;LIBRARIES" ${ARGN})
  if(HEADRACE_SANITIZE MATCHES fuzzer)
    list(TRANSFORM FUZZ_PRODUCT_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/src/)
    add_executable(fuzz_${name} fuzz_${name}.cpp ${FUZZ_SOURCES} ${FUZZ_PRODUCT_SOURCES})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} OBJECT fuzz_${name}.cpp ${FUZZ_SOURCES})
    target_compile_options(fuzz_${name} PRIVATE -O0)
  endif()
  target_link_libraries(fuzz_${name} PRIVATE fuzzing headrace_os ${FUZZ_LIBRARIES})
endfunction()

add_library(fuzzing OBJECT fuzzing.cpp)
target_link_libraries(fuzzing PRIVATE headrace_os)

add_fuzz_target(arrays PRODUCT_SOURCES cli/npy.cpp cli/npz.cpp
                LIBRARIES headrace_base ${minizip_ARCHIVE} ${z_ARCHIVE})
add_fuzz_target(cache_entry PRODUCT_SOURCES gpu/disk_cache.cpp LIBRARIES headrace_base)
add_fuzz_target(image LIBRARIES headrace_ops)
add_fuzz_target(model SOURCES mutate_protobuf.cpp LIBRARIES headrace_runtime)
if(HEADRACE_SERVER)
  add_fuzz_target(http_body LIBRARIES headrace_server headrace)
endif()
if(NOT HEADRACE_SANITIZE MATCHES fuzzer)
  return()
endif()

set(ignored -fsanitize-ignorelist=${CMAKE_CURRENT_SOURCE_DIR}/ignored.txt)
target_compile_options(fuzz_arrays PRIVATE ${ignored})
set_property(SOURCE ${PROJECT_SOURCE_DIR}/src/ops/vision/image_files.cpp TARGET_DIRECTORY headrace_ops
             APPEND PROPERTY COMPILE_OPTIONS ${ignored})
target_compile_definitions(fuzz_arrays PRIVATE FMT_HEADER_ONLY)
target_link_options(fuzz_model PRIVATE LINKER:--wrap=posix_memalign,--wrap=mmap)
set_source_files_properties(mutate_protobuf.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)

# The rest only spares time. Inner loops take their paths by size alone, which tells a fuzzer little.
get_directory_property(targets DIRECTORY ${PROJECT_SOURCE_DIR}/src/cpu BUILDSYSTEM_TARGETS)
list(FILTER targets INCLUDE REGEX headrace_cpu_)
foreach(instruction_set ${targets})
  target_compile_options(${instruction_set} PRIVATE -fno-sanitize=fuzzer-no-link,undefined)
endforeach()
if(HEADRACE_SERVER)
  # The other two are for RapidJSON, as in src/server/.clang-tidy.
  target_compile_options(headrace_server PUBLIC ${ignored} -fdelayed-template-parsing
                                                -Wno-delayed-template-parsing-in-cxx20)
  get_target_property(sources headrace_server SOURCES)
  list(FILTER sources EXCLUDE
       REGEX "^rpc/|^serve|(api|listener|control|metrics|message_json)\\.cpp|(control|inference)\\.pb")
  set(loading ${sources})
  list(FILTER loading INCLUDE REGEX "^repository/|\\.pb\\.cc")
  list(TRANSFORM loading PREPEND ${PROJECT_SOURCE_DIR}/src/server/ REGEX ^repository/)
  set_source_files_properties(${loading} TARGET_DIRECTORY headrace_server
    PROPERTIES COMPILE_OPTIONS "-w;-O0;-fno-sanitize=fuzzer-no-link,undefined")
  set_target_properties(headrace_server PROPERTIES SOURCES "${sources}")
  # These would hide the sanitizers' runtime from the library.
  set_target_properties(headrace_server PROPERTIES INTERFACE_LINK_OPTIONS "")
endif()
