// Pooling and depthwise convolution, and the geometry that they share with other convolutions.
#include <array>
#include <utility>

#include "cuda/formula_source.h"
#include "cuda/generator.h"
#include "cuda/window_source.h"
#include "ir/build.h"

namespace headrace::cuda {
namespace {

class ChannelwiseGenerator final : public Generator {
 public:
  explicit ChannelwiseGenerator(const ir::Step& step) : step_(step) {}

  std::vector<Recipe> generate(int /*variant*/, bool wide_index) const override {
    const DType dtype = step_.core.dtype();
    const ir::Operand& input = step_.operands[0];
    const Dim pixels = row_count(step_.epilogue), channels = step_.core.dim(-1);
    const int width =
        width_dividing(channels, width_dividing(input.layout.offset, full_width(dtype)));
    const auto* pool = step_.core.as<ir::Pool>();

    KernelSource source("window.cuh", wide_index);
    Struct problem(source, "Problem");
    problem.type("T", type_name(dtype))
        .flag("kWeighted", pool == nullptr)
        .size("pixels", pixels)
        .size("channels", channels)
        .pointer("input", place_of(input), dtype)
        .reduction(pool != nullptr ? pool->op : ir::ReduceOp::sum, dtype);
    if (pool == nullptr) {
      const ir::Value& weights = step_.operands[1].value;
      const ir::Value by_tap = permute(merge_axes(weights, 1, weights.rank()), {1, 0});
      problem.pointer("weights", {.kind = Place::Kind::constant, .constant = by_tap}, dtype);
    }
    const std::vector arguments{problem.define(), define_geometry(source, step_),
                                define_epilogue(source, step_, width)};
    const Dim blocks = ceil_div(pixels * floor_div(channels, width), kBlockThreads);
    Recipe recipe = std::move(source).finish("channelwise", arguments, {blocks, kBlockThreads});
    recipe.relies_on_cache = true;
    return {recipe};
  }

 private:
  const ir::Step& step_;
};

}  // namespace

const ir::Window& window_of(const ir::Step& step) {
  const auto* pool = step.core.as<ir::Pool>();
  return pool != nullptr ? pool->window : step.core.as<ir::Conv>()->window;
}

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
