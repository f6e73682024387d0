headrace_layer(cpu USES plan EXCEPT simd/.*target.cpp)
set_source_files_properties(
  blocks.cpp conv/int8_winograd.cpp conv/winograd.cpp conv/winograd_check.cpp
  formula/map_functions.cpp kernels/recurrent.cpp
  matmul/block_weights.cpp kernels/attention_decode.cpp kernels/selection.cpp
  PROPERTIES COMPILE_OPTIONS -ftree-vectorize)

# The inner loops, once for each instruction set that simd/dispatch.cpp may choose. A third
# argument names the same set with int8 dot products.
function(add_instruction_set name highway_target)
  add_library(headrace_cpu_${name} OBJECT simd/target.cpp simd/array_target.cpp)
  target_link_libraries(headrace_cpu_${name} PRIVATE headrace_ir)
  target_compile_options(headrace_cpu_${name} PRIVATE -ftree-vectorize -fno-math-errno
                                                      -fno-trapping-math)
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
