#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <utility>

#include "base/dtype.h"
#include "base/memory.h"
#include "vulkan/codegen/generator.h"
#include "vulkan/codegen/shader.h"

namespace headrace::vulkan {

using gpu::Generator;
using gpu::Variant;

using GeneratorFactory = std::unique_ptr<Generator>(const ir::Step&, const GeneratorOptions&);

GeneratorFactory map_generator, concat_generator;
GeneratorFactory reduce_generator, normalize_generator;
GeneratorFactory scan_generator, compact_generator, arg_reduce_generator, argsort_generator;
GeneratorFactory append_generator, scatter_generator;
GeneratorFactory matmul_generator, direct_window_generator, attention_generator;
GeneratorFactory resample_generator, sample_generator, region_pool_generator;
GeneratorFactory fourier_generator, eliminate_generator;
GeneratorFactory recurrent_generator, linear_attention_generator;

/// Whether a convolution's groups are too narrow to fill a matmul's tiles.
bool suits_direct_window(const ir::Step& conv);

class StepGenerator : public Generator {
 public:
  StepGenerator(const ir::Step& step, GeneratorOptions options)
      : step_(step), options_(std::move(options)) {}

 protected:
  const ir::Step& step() const { return step_; }
  const ir::Operand& operand(size_t index) const { return step_.operands[index]; }
  DType dtype() const { return step_.core.dtype(); }
  const GeneratorOptions& options() const { return options_; }
  const Features& features() const { return options_.features; }
  Shader new_shader(bool wide_index) const { return {step_, features(), wide_index}; }

  /// As many as the GPU runs at once, roughly.
  int64_t threads_that_fill() const { return int64_t{1024} * features().compute_units; }

 private:
  const ir::Step& step_;
  GeneratorOptions options_;
};

/// The least power of two that is `count` or more, within bounds.
inline int power_of_two_for(int64_t count, int fewest, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(count, fewest, most))));
}

/// Defines what kernels/window.glsl takes.
void define_window(Shader& shader, const ir::Step& step);

/// The shape that the tuned kernels use, if the device has any that suits them.
std::optional<MatrixShape> fragment_shape(const Features& features);

}  // namespace headrace::vulkan
