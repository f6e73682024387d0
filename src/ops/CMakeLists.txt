headrace_layer(ops USES lower)
require_static_library(pcre2-8 libpcre2-dev)
require_static_library(jpeg libjpeg-dev)
target_link_libraries(headrace_ops PRIVATE ${pcre2-8_ARCHIVE} ${jpeg_ARCHIVE})
target_link_options(headrace_ops INTERFACE LINKER:--exclude-libs,libpcre2-8.a
                                           LINKER:--exclude-libs,libjpeg.a)
# stb_image lets a BMP's pixels name colours that its palette, on the stack, was never given.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-ftrivial-auto-var-init=zero CAN_ZERO_LOCALS)
if(CAN_ZERO_LOCALS)
  set_property(SOURCE vision/image_files.cpp PROPERTY COMPILE_OPTIONS -ftrivial-auto-var-init=zero)
endif()
