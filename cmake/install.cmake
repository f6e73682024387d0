# `cmake --install`: the library, its headers, the command, and the stand-in for ONNX Runtime.
include(CMakePackageConfigHelpers)

# Always lib, where the command looks for the library.
install(TARGETS headrace EXPORT headrace LIBRARY DESTINATION lib)
install(TARGETS headrace_cli RUNTIME DESTINATION bin)
install(DIRECTORY include/headrace DESTINATION include)
install(DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/ort DESTINATION lib USE_SOURCE_PERMISSIONS
        FILES_MATCHING PATTERN libonnxruntime.so* PATTERN libheadrace_*.so)

install(EXPORT headrace NAMESPACE headrace:: FILE headraceConfig.cmake
        DESTINATION lib/cmake/headrace)
write_basic_package_version_file(headraceConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/headraceConfigVersion.cmake DESTINATION lib/cmake/headrace)

file(CONFIGURE OUTPUT headrace.pc @ONLY CONTENT [[
prefix=${pcfiledir}/../..

Name: headrace
Description: A runtime for ONNX models on NVIDIA GPUs and CPUs
Version: @PROJECT_VERSION@
Cflags: -I${prefix}/include
Libs: -L${prefix}/lib -lheadrace
]])
install(FILES ${PROJECT_BINARY_DIR}/headrace.pc DESTINATION lib/pkgconfig)
