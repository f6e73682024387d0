headrace_layer(cpu
  SOURCES
    attention.cpp
    backend.cpp
    block_matmul.cpp
    blocks.cpp
    byte_product.cpp
    byte_winograd.cpp
    concat.cpp
    convolution.cpp
    elementwise.cpp
    epilogue.cpp
    evaluator.cpp
    evaluator_chains.cpp
    linear_attention.cpp
    map_functions.cpp
    matmul.cpp
    ordering.cpp
    panels.cpp
    patches.cpp
    plain_matmul.cpp
    product.cpp
    rare_types.cpp
    recurrent.cpp
    rows.cpp
    simd/dispatch.cpp
    windows.cpp
    winograd.cpp
    winograd_tiles.cpp
  USES plan
)
set_source_files_properties(blocks.cpp byte_winograd.cpp linear_attention.cpp map_functions.cpp
  plain_matmul.cpp recurrent.cpp winograd.cpp PROPERTIES COMPILE_OPTIONS -ftree-vectorize)

# The inner loops, once for each instruction set that simd/dispatch.cpp may choose. A third
# argument names the same set with dot products of bytes.
function(add_instruction_set name highway_target)
  add_library(headrace_cpu_${name} OBJECT simd/target.cpp)
  target_link_libraries(headrace_cpu_${name} PRIVATE headrace_ir)
  target_compile_options(headrace_cpu_${name} PRIVATE -ftree-vectorize -fno-math-errno)
  target_compile_definitions(headrace_cpu_${name} PRIVATE
    HEADRACE_ISA=${name} HWY_COMPILE_ONLY_STATIC HWY_BASELINE_TARGETS=${highway_target}
    $<$<BOOL:${ARGN}>:HEADRACE_DOT_ISA=${ARGN}>)
  target_sources(headrace_cpu PRIVATE $<TARGET_OBJECTS:headrace_cpu_${name}>)
endfunction()

add_instruction_set(scalar HWY_SCALAR)
if(HEADRACE_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # Instrumented, g++ cannot see that a part of a one-lane vector is never negative.
  target_compile_options(headrace_cpu_scalar PRIVATE -Wno-stringop-overflow)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(ssse3 HWY_SSSE3)
  add_instruction_set(avx2 HWY_AVX2 avx2_vnni)
  add_instruction_set(avx512 HWY_AVX3 avx512_vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_instruction_set(neon HWY_NEON neon_dot)
  # g++ gives implicit constructors no pragma's target. It never emits these instructions unasked.
  target_compile_options(headrace_cpu_neon PRIVATE -march=armv8-a+crypto)
endif()
