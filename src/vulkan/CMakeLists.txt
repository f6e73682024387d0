# Only headers are needed to build: the loader and the shader compiler are opened at run time.
if(HEADRACE_VULKAN)
  find_path(HEADRACE_VULKAN_INCLUDE_DIR vulkan/vulkan_core.h HINTS ENV VULKAN_SDK PATH_SUFFIXES include)
  find_path(HEADRACE_SHADERC_INCLUDE_DIR shaderc/shaderc.h HINTS ENV VULKAN_SDK PATH_SUFFIXES include)
endif()

if(NOT HEADRACE_VULKAN OR NOT HEADRACE_VULKAN_INCLUDE_DIR OR NOT HEADRACE_SHADERC_INCLUDE_DIR)
  if(HEADRACE_VULKAN)
    message(NOTICE "headrace: the headers of Vulkan and shaderc were not found, so this build has no "
                   "Vulkan back end. Install libvulkan-dev and libshaderc-dev, or set VULKAN_SDK.")
  endif()
  headrace_layer(vulkan SOURCES absent.cpp USES gpu)
  return()
endif()

headrace_layer(vulkan USES gpu EXCEPT absent.cpp)
embed_kernels(vulkan glsl)

# Debian 12's shaderc cannot be loaded, so a build from a checkout remembers the one that
# tools/setup.sh has installed. The portable wheels carry their own.
find_path(HEADRACE_SHADERC_DIR libshaderc.so.1 PATHS ${PROJECT_SOURCE_DIR}/.venv/vulkan/lib
          NO_DEFAULT_PATH)
if(HEADRACE_SHADERC_DIR AND NOT HEADRACE_GLIBC AND NOT CMAKE_CROSSCOMPILING)
  set_source_files_properties(jit/shader_compiler.cpp PROPERTIES
    COMPILE_DEFINITIONS HEADRACE_BUILDS_SHADERC_DIR="${HEADRACE_SHADERC_DIR}")
endif()

# For what uses the back end's insides: its tests.
add_library(headrace_vulkan_enabled INTERFACE)
target_include_directories(headrace_vulkan_enabled SYSTEM
  INTERFACE ${HEADRACE_VULKAN_INCLUDE_DIR} ${HEADRACE_SHADERC_INCLUDE_DIR})
target_link_libraries(headrace_vulkan PRIVATE headrace_vulkan_enabled)
# Vulkan's structures are meant to be left zero but for the fields that matter.
target_compile_options(headrace_vulkan PRIVATE -Wno-missing-field-initializers)
