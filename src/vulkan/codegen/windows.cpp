// Pools and convolutions in narrow groups, and the geometry that they share with the others.
#include <array>

#include "ir/build.h"
#include "vulkan/codegen/families.h"
#include "vulkan/codegen/formulas.h"

namespace headrace::vulkan {
namespace {

using namespace gpu;

/// The adjacent output pixels that one thread takes.
struct PixelRun {
  int pixels;

  std::string name() const { return text("pixels{}", pixels); }
  bool operator==(const PixelRun&) const = default;
};

class DirectWindowGenerator final : public StepGenerator {
 public:
  using StepGenerator::StepGenerator;

  Variant default_variant() const override { return kOnePixel; }

  // Adjacent windows share their weights, which pays for those of several inputs, once there are
  // threads enough without.
  Variant choose_variant(const plan::PlannedStep& planned) const override {
    const int64_t vectors = count_elements(planned.core_shape) / full_width(dtype());
    const bool repays = step().core.is<ir::Conv>() && !operand(1).value.dim(-1).is(1) &&
                        planned.core_shape.end()[-2] >= kFourPixels.pixels &&
                        vectors >= threads_that_fill();
    return repays ? kFourPixels : kOnePixel;
  }

  std::vector<Variant> candidates(const plan::PlannedStep& /*planned*/) const override {
    return {kOnePixel, kFourPixels};
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    constexpr int kThreads = 128, kWidestInGroup = 4;
    constexpr int64_t kMostUnrolledTaps = 7;
    const int run = variant.get<PixelRun>().pixels;
    const auto* pool = step().core.as<ir::Pool>();
    const Dim& channels = step().core.dim(-1);
    const int64_t inputs = pool != nullptr ? 1 : operand(1).value.dim(-1).sample();
    const int64_t filters =
        pool != nullptr ? 1 : channels.sample() / step().core.as<ir::Conv>()->groups;
    const bool is_channelwise = inputs == 1 && filters == 1;
    int read_width = is_channelwise ? width_dividing(channels, full_width(dtype()))
                                    : width_dividing(inputs, kWidestInGroup);
    for (const Dim& size : {pixel_stride(step()), operand(0).layout.offset})
      read_width = width_dividing(size, read_width);
    const int width = is_channelwise ? read_width : width_dividing(filters, kWidestInGroup);
    const int64_t taps_in_row = window_of(step()).size.back();
    const Dim lines = product(std::span(step().core.shape()).first(step().core.rank() - 2));

    Shader shader = new_shader(wide_index);
    define_window(shader, step());
    define_epilogue(shader, step(), width);
    if (pool == nullptr) {
      const ir::Value& weights = operand(1).value;
      const ir::Value by_tap = permute(merge_axes(weights, 1, weights.rank()), {1, 0});
      shader.type("Weight", weights.dtype())
          .vector_reader("read_weights", uploaded(by_tap), weights.dtype(), width);
    }
    const Dim threads = lines * ceil_div(step().core.dim(-2), run) * floor_div(channels, width);
    return {shader.reduction(pool != nullptr ? pool->op : ir::ReduceOp::sum, dtype())
                .type("Element", operand(0).dtype())
                .flag("WEIGHTED", pool == nullptr)
                .flag("CHANNELWISE", is_channelwise)
                .constant("RUN", run)
                .constant("READ_WIDTH", read_width)
                .constant("DEPTH", is_channelwise ? 1 : read_width)
                .constant("GROUP_INPUTS", inputs)
                .constant("GROUP_FILTERS", filters)
                .constant("UNROLLED_TAPS",
                          is_channelwise && taps_in_row <= kMostUnrolledTaps ? taps_in_row : 1)
                .extent("LINES", lines)
                .extent("CHANNELS", channels)
                .vector_reader("read_input", memory_of(operand(0)), operand(0).dtype(), read_width)
                .finish("window_direct.glsl", "direct_window",
                        {ceil_div(threads, kThreads), kThreads})};
  }

 private:
  static constexpr PixelRun kOnePixel{1};
  static constexpr PixelRun kFourPixels{4};
};

}  // namespace

void define_window(Shader& shader, const ir::Step& step) {
  constexpr std::array kNames{'Z', 'Y', 'X'};
  const std::array axes = window_axes(step);
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto of_axis = [&](const char* name) { return text("{}_{}", name, kNames.at(i)); };
    shader.constant(of_axis("SIZE"), axes[i].size)
        .constant(of_axis("STRIDE"), axes[i].stride)
        .constant(of_axis("DILATION"), axes[i].dilation)
        .extent(of_axis("PAD"), axes[i].pad)
        .extent(of_axis("INPUT"), axes[i].input)
        .extent(of_axis("OUTPUT"), axes[i].output);
  }
  shader.extent("PIXEL_STRIDE", pixel_stride(step));
}

bool suits_direct_window(const ir::Step& conv) {
  constexpr int64_t kMostGroupFilters = 16;
  const int64_t groups = conv.core.as<ir::Conv>()->groups;
  const ir::Value& weights = conv.operands[1].value;
  return groups > 1 && weights.is_constant() && !weights.element_count().is(0) &&
         weights.dim(0).sample() <= groups * kMostGroupFilters;
}

std::unique_ptr<Generator> direct_window_generator(const ir::Step& step,
                                                   const GeneratorOptions& options) {
  return std::make_unique<DirectWindowGenerator>(step, options);
}

}  // namespace headrace::vulkan
