// Resampling, point sampling and region pooling.
#include <array>

#include "gpu/lines.h"
#include "vulkan/codegen/families.h"
#include "vulkan/codegen/formulas.h"

namespace headrace::vulkan {
namespace {

using namespace gpu;

/// Of a kernel in which each thread takes one vector of the result.
class VectorGenerator : public StepGenerator {
 public:
  using StepGenerator::StepGenerator;

 protected:
  const ir::Operand& image() const { return operand(0); }
  int widest() const {
    return std::min(piece_of(image().layout, image().dtype()), full_width(dtype()));
  }

  Recipe finish(Shader& shader, std::string_view file, std::string_view function, int width) const {
    const Dim rows = row_count(step().epilogue), columns = step().core.dim(-1);
    define_epilogue(shader, step(), width);
    return shader.type("Sum", dtype())
        .type("Element", image().dtype())
        .extent("ROWS", rows)
        .extent("COLUMNS", columns)
        .vector_reader("read_input", memory_of(image()), image().dtype(), width)
        .finish(file, function, one_thread_each(rows * floor_div(columns, width)));
  }
};

class ResampleGenerator final : public VectorGenerator {
 public:
  using VectorGenerator::VectorGenerator;

  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const override {
    const Lines lines{image(), step().core.as<ir::Resample>()->axis};
    const Shape& table = operand(1).layout.shape;
    Shader shader = new_shader(wide_index);
    shader.extent("LENGTH", lines.length())
        .extent("INNER", lines.inner())
        .extent("OUTPUTS", table[0])
        .extent("TAPS", table[1])
        .reader("read_position", operand(1))
        .reader("read_weight", operand(2));
    return {finish(shader, "resample.glsl", "resample",
                   lines.axis == step().core.rank() - 1 ? 1 : widest())};
  }
};

class SampleGenerator final : public VectorGenerator {
 public:
  using VectorGenerator::VectorGenerator;

  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const override {
    constexpr std::array kTapsByFilter{1, 2, 4};
    const ir::Sample& how = *step().core.as<ir::Sample>();
    const ir::Layout& layout = image().layout;
    const size_t axes = layout.shape.size() - 2;
    const int taps = kTapsByFilter.at(static_cast<size_t>(how.filter));
    const bool picks_images = step().core.inputs().size() > 2;
    Shader shader = new_shader(wide_index);
    const auto spatial = [&](const Shape& dims) {
      return join(std::span(dims).subspan(1, axes), ", ",
                  [&](const Dim& dim) { return shader.size(dim); });
    };
    if (picks_images) shader.reader("read_image", operand(2));
    shader.constant("AXES", static_cast<int64_t>(axes))
        .constant("TAPS", taps)
        .constant("CORNERS", count_elements(std::vector<int64_t>(axes, taps)))
        .constant("PADDING", static_cast<int>(how.padding))
        .flag("SKIPS_ZERO_WEIGHTS", how.skips_zero_weights)
        .flag("PICKS_IMAGES", picks_images)
        .extent("GROUP_POINTS", step().core.dim(1))
        .extent("IMAGES", layout.shape.front())
        .extent("IMAGE_STRIDE", layout.strides.front())
        .extent("CHANNEL_STRIDE", layout.strides.back())
        .macro("SIZES_OF_AXES", spatial(layout.shape))
        .macro("STRIDES_OF_AXES", spatial(layout.strides))
        .reader("read_point", operand(1));
    return {finish(shader, "sample.glsl", "sample_points", widest())};
  }
};

class RegionPoolGenerator final : public VectorGenerator {
 public:
  using VectorGenerator::VectorGenerator;

  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const override {
    using Method = ir::RegionPool::Method;
    const Method method = step().core.as<ir::RegionPool>()->method;
    const Shape& shape = image().layout.shape;
    Shader shader = new_shader(wide_index);
    shader.flag("AVERAGES", method == Method::mean)
        .flag("TAKES_PIXELS", method == Method::largest_pixel)
        .constant("AXIS_NUMBERS", ir::RegionPool::kAxisNumbers)
        .extent("IMAGES", shape[0])
        .extent("HEIGHT", shape[1])
        .extent("IMAGE_WIDTH", shape[2])
        .extent("BINS_Y", step().core.dim(1))
        .extent("BINS_X", step().core.dim(2))
        .reader("read_region", operand(1))
        .reader("read_image", operand(2));
    return {finish(shader, "region_pool.glsl", "region_pool", widest())};
  }
};

}  // namespace

std::unique_ptr<Generator> resample_generator(const ir::Step& step,
                                              const GeneratorOptions& options) {
  return std::make_unique<ResampleGenerator>(step, options);
}

std::unique_ptr<Generator> sample_generator(const ir::Step& step, const GeneratorOptions& options) {
  return std::make_unique<SampleGenerator>(step, options);
}

std::unique_ptr<Generator> region_pool_generator(const ir::Step& step,
                                                 const GeneratorOptions& options) {
  return std::make_unique<RegionPoolGenerator>(step, options);
}

}  // namespace headrace::vulkan
