set(boost libboost-dev)
cmake_host_system_information(RESULT distribution QUERY DISTRIB_VERSION_CODENAME)
if(distribution STREQUAL bookworm) # Its default is 1.74.
  set(boost libboost1.81-dev)
endif()
require_header(boost/beast/http/basic_parser.hpp ${boost})
find_program(PROTOC protoc)
require(protoc protobuf-compiler ${PROTOC})

# gRPC and all that it needs, as archives.
set(archives)
macro(link_archives package)
  foreach(name ${ARGN})
    require_static_library(${name} ${package})
    list(APPEND archives ${${name}_ARCHIVE})
  endforeach()
endmacro()
link_archives(libprotobuf-dev protobuf)
link_archives(libssl-dev ssl crypto)
link_archives(zlib1g-dev z)
if(WIN32)
  list(APPEND archives crypt32 mswsock ws2_32)
  file(GLOB optional_parts RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */absent.cpp)
else()
  link_archives(libgrpc++-dev grpc++ grpc gpr upb address_sorting)
  link_archives(libre2-dev re2)
  link_archives(libc-ares-dev cares)
  require_static_library(absl_base libabsl-dev)
  cmake_path(GET absl_base_ARCHIVE PARENT_PATH abseil_folder)
  file(GLOB abseil ${abseil_folder}/libabsl_*.a)
  file(GLOB optional_parts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
       python/*.cpp rpc/*.cpp)
  list(FILTER optional_parts EXCLUDE REGEX absent.cpp)
endif()

set(messages)
foreach(name control inference model_config)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${name}.pb)
  add_custom_command(OUTPUT ${generated}.cc ${generated}.h DEPENDS proto/${name}.proto VERBATIM
                     WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/proto
                     COMMAND ${PROTOC} --cpp_out=${CMAKE_CURRENT_BINARY_DIR} ${name}.proto)
  list(APPEND messages ${generated}.cc)
endforeach()
set_source_files_properties(${messages} PROPERTIES COMPILE_OPTIONS "-w;-O1")

add_library(headrace_server STATIC
  ${messages}
  ${optional_parts}
  http/api.cpp
  http/compression.cpp
  http/control.cpp
  http/generate.cpp
  http/inference.cpp
  http/json_tensor.cpp
  http/listener.cpp
  http/message.cpp
  model/batch.cpp
  model/batch_picker.cpp
  model/batcher.cpp
  model/dynamic_queue.cpp
  model/ensemble.cpp
  model/model.cpp
  model/parameters.cpp
  model/parameters_json.cpp
  model/quick_shapes.cpp
  model/response_cache.cpp
  model/sequence_queue.cpp
  model/signature.cpp
  model/statistics.cpp
  model/tensors.cpp
  model/warm_up.cpp
  protocol/access.cpp
  protocol/classification.cpp
  protocol/control.cpp
  protocol/gpu_gauges.cpp
  protocol/inference.cpp
  protocol/metrics.cpp
  protocol/server.cpp
  protocol/shared_memory.cpp
  repository/catalog.cpp
  repository/config_completion.cpp
  repository/config_file.cpp
  repository/config_schedulers.cpp
  repository/config_tensors.cpp
  repository/eviction.cpp
  repository/loader.cpp
  repository/model_folder.cpp
  repository/on_demand.cpp
  repository/repository.cpp
  serve.cpp
  support/byte_budget.cpp
  support/deflate.cpp
  support/failure.cpp
  support/files.cpp
  support/json_reader.cpp
  support/log.cpp
  support/metric_registry.cpp
  support/protobuf_json.cpp
  support/task_pool.cpp
  support/text.cpp
  trace/file_exporter.cpp
  trace/otlp_exporter.cpp
  trace/span.cpp
  trace/tracer.cpp
)
target_include_directories(headrace_server PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(headrace_server SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(headrace_server PRIVATE HEADRACE_VERSION="${PROJECT_VERSION}")
# The headers of gRPC and protobuf change their structs when they see a sanitizer, and would then no
# longer match their archives. The standard library must still see it.
if(HEADRACE_SANITIZE MATCHES address)
  target_compile_definitions(headrace_server PRIVATE GRPC_ASAN_SUPPRESSED)
elseif(HEADRACE_SANITIZE MATCHES thread)
  target_compile_options(headrace_server PRIVATE -U__SANITIZE_THREAD__ -D_GLIBCXX_TSAN=1)
  # g++ warns that ThreadSanitizer ignores Asio's fences. Its locks order all that crosses threads.
  set_source_files_properties(http/listener.cpp trace/otlp_exporter.cpp PROPERTIES COMPILE_OPTIONS -Wno-tsan)
endif()
target_link_libraries(headrace_server PRIVATE
  headrace -Wl,--start-group ${archives} ${abseil} -Wl,--end-group Threads::Threads
)
target_link_libraries(headrace_server PUBLIC headrace_encoding headrace_os)
target_link_options(headrace_server INTERFACE LINKER:--exclude-libs,ALL LINKER:--gc-sections)
# The server opens it to load libraries of custom operators.
add_dependencies(headrace_server headrace_ort_loader)

if(WIN32)
  return()
endif()
# What runs in a Python model's process lies beside the libraries, where the command looks for it.
set(backend ${PROJECT_SOURCE_DIR}/python/backend)
file(GLOB_RECURSE backend_files CONFIGURE_DEPENDS RELATIVE ${backend} ${backend}/*.py)
add_custom_target(headrace_python_backend)
foreach(name ${backend_files})
  set(copy ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/python_backend/${name})
  add_custom_command(OUTPUT ${copy} DEPENDS ${backend}/${name} VERBATIM
                     COMMAND install -D --mode=644 ${backend}/${name} ${copy})
  target_sources(headrace_python_backend PRIVATE ${copy})
endforeach()
add_dependencies(headrace_server headrace_python_backend)
install(DIRECTORY ${backend}/ DESTINATION lib/python_backend FILES_MATCHING PATTERN *.py
        PATTERN __pycache__ EXCLUDE)
