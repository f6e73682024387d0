// Pooling and depthwise convolution, and the geometry that they share with other convolutions.
#include <array>
#include <utility>

#include "base/memory.h"
#include "cuda/codegen/generator.h"
#include "cuda/codegen/window_source.h"
#include "gpu/formula_source.h"
#include "ir/build.h"

namespace headrace::cuda {
namespace {

class ChannelwiseGenerator final : public Generator {
 public:
  explicit ChannelwiseGenerator(const ir::Step& step) : step_(step) {}

  // A thread takes 2 to the power of the variant pixels, once there are threads enough without.
  int choose_variant(const plan::PlannedStep& planned) const override {
    const int64_t vectors = count_elements(planned.core_shape) / full_width(step_.core.dtype());
    if (vectors < (1 << 16) || planned.core_shape.end()[-2] < 4) return 0;
    return vectors < (1 << 18) || window_of(step_).strides.back() > 1 ? 1 : 2;
  }

  std::vector<int> candidates(const plan::PlannedStep& /*planned*/) const override {
    return {0, 1, 2};
  }

  std::vector<Recipe> generate(int variant, bool wide_index) const override {
    const int run = 1 << variant;
    const DType dtype = step_.core.dtype();
    const ir::Operand& input = step_.operands[0];
    const Dim lines = product(std::span(step_.core.shape()).first(step_.core.rank() - 2)),
              channels = step_.core.dim(-1);
    int width = full_width(dtype);
    for (const Dim& size : {channels, pixel_stride(step_), input.layout.offset})
      width = width_dividing(size, width);
    const auto* pool = step_.core.as<ir::Pool>();

    KernelSource source("window.cuh", wide_index);
    Struct problem(source, "Problem");
    problem.type("T", type_name(dtype))
        .flag("kWeighted", pool == nullptr)
        .constant("kRun", run)
        .size("lines", lines)
        .size("channels", channels)
        .size("pixel_stride", pixel_stride(step_))
        .pointer("input", memory_of(input), dtype)
        .reduction(pool != nullptr ? pool->op : ir::ReduceOp::sum, dtype);
    if (pool == nullptr) {
      const ir::Value& weights = step_.operands[1].value;
      const ir::Value by_tap = permute(merge_axes(weights, 1, weights.rank()), {1, 0});
      problem.pointer("weights", {.kind = MemoryRef::Kind::constant, .constant = by_tap}, dtype);
    }
    const std::vector arguments{problem.define(), define_geometry(source, step_),
                                define_epilogue(source, step_, width)};
    const Dim blocks =
        ceil_div(lines * ceil_div(step_.core.dim(-2), run) * floor_div(channels, width), kThreads);
    Recipe recipe = std::move(source).finish("channelwise", arguments, {blocks, kThreads});
    recipe.relies_on_cache = true;
    return {recipe};
  }

 private:
  static constexpr int kThreads = 128;

  const ir::Step& step_;
};

}  // namespace

const ir::Window& window_of(const ir::Step& step) {
  const auto* pool = step.core.as<ir::Pool>();
  return pool != nullptr ? pool->window : step.core.as<ir::Conv>()->window;
}

Dim pixel_stride(const ir::Step& step) { return row_stride(step.operands[0].layout).value(); }

std::string define_geometry(KernelSource& source, const ir::Step& step) {
  constexpr std::array kUpper{"Z", "Y", "X"}, kLower{"z", "y", "x"};
  const ir::Window& window = window_of(step);
  Struct geometry(source, "Geometry");
  for (int slot = 0; slot < 3; ++slot) {
    const int axis = slot - 3 + static_cast<int>(window.size.size());
    const bool exists = axis >= 0;
    geometry.constant(text("kSize{}", kUpper.at(slot)), exists ? window.size[axis] : 1)
        .constant(text("kStride{}", kUpper.at(slot)), exists ? window.strides[axis] : 1)
        .constant(text("kDilation{}", kUpper.at(slot)), exists ? window.dilations[axis] : 1)
        .size(text("pad_{}", kLower.at(slot)), exists ? window.pads[axis] : 0)
        .size(text("input_{}", kLower.at(slot)), exists ? step.core.input(0).dim(1 + axis) : 1)
        .size(text("output_{}", kLower.at(slot)), exists ? step.core.dim(1 + axis) : 1);
  }
  return geometry.define();
}

std::unique_ptr<Generator> channelwise_generator(const ir::Step& step) {
  return std::make_unique<ChannelwiseGenerator>(step);
}

}  // namespace headrace::cuda
