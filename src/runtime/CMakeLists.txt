headrace_layer(runtime USES ops passes cpu cuda vulkan)
target_compile_definitions(headrace_runtime PRIVATE HEADRACE_VERSION="${PROJECT_VERSION}")

# The library that the faces link. It is never unloaded, since CUDA's state outlives every model.
add_library(headrace SHARED $<TARGET_OBJECTS:headrace_runtime>)
target_include_directories(headrace PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                           $<INSTALL_INTERFACE:include>)
target_compile_features(headrace INTERFACE cxx_std_20)
target_link_libraries(headrace PRIVATE headrace_runtime)
if(NOT WIN32)
  target_link_options(headrace PRIVATE LINKER:-z,nodelete
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
endif()
