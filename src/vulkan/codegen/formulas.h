// Fused element-wise work as GLSL functions of a row and a first column. Each takes `width`
// adjacent columns, which divides their number.
#pragma once

#include <string_view>

#include "vulkan/codegen/shader.h"

namespace headrace::vulkan {

/// A function that returns the array of the formula's values. It reads no result.
void define_formula(Shader& shader, std::string_view name, const ir::Step& step,
                    const ir::Formula& formula, int width);

/// One that takes such an array.
void define_store(Shader& shader, std::string_view name, const ir::Step& step, size_t output,
                  int width);

/// `epilogue`, which makes `OUTPUT_WIDTH` values of `WIDTH` of the primitive's results;
/// `store_output`; and `write_result`, which does both.
void define_epilogue(Shader& shader, const ir::Step& step, int width);

}  // namespace headrace::vulkan
