// Pools, depthwise and grouped convolutions, and the geometry that they share with the others.
#include <array>
#include <utility>

#include "base/dtype.h"
#include "base/memory.h"
#include "cuda/codegen/formula_source.h"
#include "cuda/codegen/generator.h"
#include "cuda/codegen/window_source.h"
#include "ir/build.h"

namespace headrace::cuda {
namespace {

/// The adjacent output pixels that one thread takes.
struct PixelRun {
  int pixels;
  int bytes = kChunkBytes;  ///< At most, of each pixel's channels.

  std::string name() const { return text("pixels{}/bytes{}", pixels, bytes); }
  bool operator==(const PixelRun&) const = default;
};

constexpr PixelRun kOnePixel{1};
constexpr PixelRun kTwoPixels{2};
constexpr PixelRun kFourPixels{4};
constexpr PixelRun kEightPixels{8};
// Networks that halve 224 pixels have lines of multiples of 7.
constexpr auto kLongRuns = std::to_array<PixelRun>({{16, 8}, {14, 8}, {8, 8}, {7, 8}});

constexpr int kThreads = 128;

class ChannelwiseGenerator final : public Generator {
 public:
  explicit ChannelwiseGenerator(const ir::Step& step) : step_(step) {}

  Variant default_variant() const override { return kOnePixel; }

  // Adjacent windows share their loads, which pays once there are threads enough without.
  Variant choose_variant(const plan::PlannedStep& planned) const override {
    constexpr int64_t kFewestVectorsForTwo = 1 << 16;
    constexpr int64_t kFewestVectorsForFour = 1 << 18;
    const int64_t vectors = count_elements(planned.core_shape) / full_width(step_.core.dtype());
    const int64_t output_width = planned.core_shape.end()[-2];
    if (vectors < kFewestVectorsForTwo || output_width < kFourPixels.pixels) return kOnePixel;
    const bool is_strided = window_of(step_).strides.back() > 1;
    if (!is_strided && step_.core.is<ir::Conv>() && window_of(step_).dilations.back() == 1) {
      constexpr int64_t kFewestTapsForLongest = 5, kFewestVectorsForLongest = 1 << 18;
      const bool repays_longest = window_of(step_).size.back() >= kFewestTapsForLongest &&
                                  vectors >= kFewestVectorsForLongest;
      for (const PixelRun run : kLongRuns) {
        const bool wastes_little =
            8 * round_up(output_width, int64_t{run.pixels}) <= 9 * output_width;
        if (wastes_little && (repays_longest || run.pixels <= kEightPixels.pixels)) return run;
      }
    }
    return vectors < kFewestVectorsForFour || is_strided ? kTwoPixels : kFourPixels;
  }

  std::vector<Variant> candidates(const plan::PlannedStep& /*planned*/) const override {
    std::vector<Variant> variants{kOnePixel, kTwoPixels, kFourPixels};
    variants.insert(variants.end(), kLongRuns.begin(), kLongRuns.end());
    return variants;
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    const auto [run, bytes] = variant.get<PixelRun>();
    const DType dtype = step_.core.dtype();
    const ir::Operand& input = step_.operands[0];
    const Dim lines = product(std::span(step_.core.shape()).first(step_.core.rank() - 2));
    const Dim channels = step_.core.dim(-1);
    int width = std::clamp(static_cast<int>(bytes / size_of(dtype)), 1, full_width(dtype));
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
  const ir::Step& step_;
};

class GroupedGenerator final : public Generator {
 public:
  explicit GroupedGenerator(const ir::Step& step) : step_(step) {}

  Variant default_variant() const override { return kTwoPixels; }

  // A longer run shares each weight among more pixels, but leaves fewer threads.
  Variant choose_variant(const plan::PlannedStep& planned) const override {
    constexpr int64_t kThreadsThatFillTheGpu = 1 << 15;
    const int64_t vectors = count_elements(planned.core_shape) / kMostWidth;
    const int64_t output_width = planned.core_shape.end()[-2];
    for (const PixelRun run : {kEightPixels, kFourPixels}) {
      const bool wastes_little =
          4 * round_up(output_width, int64_t{run.pixels}) <= 5 * output_width;
      if (wastes_little && vectors / run.pixels >= kThreadsThatFillTheGpu) return run;
    }
    return kTwoPixels;
  }

  std::vector<Variant> candidates(const plan::PlannedStep& /*planned*/) const override {
    return {kTwoPixels, kFourPixels, kEightPixels};
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    const int run = variant.get<PixelRun>().pixels;
    const ir::Operand& input = step_.operands[0];
    const ir::Value& weights = step_.operands[1].value;
    const int64_t filters = weights.dim(0).sample();
    const int64_t group_filters = filters / step_.core.as<ir::Conv>()->groups;
    const int width = width_dividing(group_filters, kMostWidth);
    int depth = kMostWidth;
    for (const Dim& size : {weights.dim(-1), pixel_stride(step_), input.layout.offset})
      depth = width_dividing(size, depth);
    const ir::Value by_tap =
        cast(permute(merge_axes(weights, 1, weights.rank()), {1, 0}), DType::f32);
    const Dim lines = product(std::span(step_.core.shape()).first(step_.core.rank() - 2));

    KernelSource source("window.cuh", wide_index);
    const std::string problem =
        Struct(source, "Problem")
            .type("T", type_name(input.dtype()))
            .constant("kRun", run)
            .constant("kDepth", depth)
            .constant("kFilters", filters)
            .constant("kGroupFilters", group_filters)
            .constant("kGroupInputs", weights.dim(-1).sample())
            .size("lines", lines)
            .size("pixel_stride", pixel_stride(step_))
            .pointer("input", memory_of(input), input.dtype())
            .pointer("weights", {.kind = MemoryRef::Kind::constant, .constant = by_tap}, DType::f32)
            .define();
    const std::vector arguments{problem, define_geometry(source, step_),
                                define_epilogue(source, step_, width)};
    const Dim blocks =
        ceil_div(lines * ceil_div(step_.core.dim(-2), run) * (filters / width), kThreads);
    Recipe recipe = std::move(source).finish("grouped", arguments, {blocks, kThreads});
    recipe.relies_on_cache = true;
    return {recipe};
  }

 private:
  static constexpr int kMostWidth = 4;

  const ir::Step& step_;
};

}  // namespace

bool has_aligned_pixels(const ir::Step& step) {
  const int chunk = chunk_elements(step.operands[0].dtype());
  return divides(chunk, pixel_stride(step)) && divides(chunk, step.operands[0].layout.offset);
}

std::string define_geometry(KernelSource& source, const ir::Step& step) {
  constexpr std::array kUpper{"Z", "Y", "X"}, kLower{"z", "y", "x"};
  const std::array axes = window_axes(step);
  Struct geometry(source, "Geometry");
  for (size_t i = 0; i < axes.size(); ++i) {
    geometry.constant(text("kSize{}", kUpper.at(i)), axes[i].size)
        .constant(text("kStride{}", kUpper.at(i)), axes[i].stride)
        .constant(text("kDilation{}", kUpper.at(i)), axes[i].dilation)
        .size(text("pad_{}", kLower.at(i)), axes[i].pad)
        .size(text("input_{}", kLower.at(i)), axes[i].input)
        .size(text("output_{}", kLower.at(i)), axes[i].output);
  }
  return geometry.define();
}

std::unique_ptr<Generator> channelwise_generator(const ir::Step& step) {
  return std::make_unique<ChannelwiseGenerator>(step);
}

std::unique_ptr<Generator> grouped_generator(const ir::Step& step) {
  constexpr int64_t kMostGroupFilters = 32;
  const int64_t groups = step.core.as<ir::Conv>()->groups;
  const ir::Value& weights = step.operands[1].value;
  const bool suits = groups > 1 && accumulation_type(step.core.dtype()) == DType::f32 &&
                     weights.is_constant() && weights.dim(0).sample() <= groups * kMostGroupFilters;
  return suits ? std::make_unique<GroupedGenerator>(step) : nullptr;
}

}  // namespace headrace::cuda
