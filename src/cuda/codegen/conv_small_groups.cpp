#include "cuda/codegen/conv_small_groups.h"

#include <algorithm>
#include <utility>

#include "base/dtype.h"
#include "base/memory.h"
#include "cuda/codegen/formula_source.h"
#include "cuda/codegen/window_source.h"
#include "ir/build.h"

namespace headrace::cuda {
namespace {

struct BundleTile {
  int rows;

  std::string name() const { return text("bundles{}", rows); }
  bool operator==(const BundleTile&) const = default;
};

constexpr BundleTile kShortTile{64};
constexpr BundleTile kTallTile{128};

int64_t bundle_channels(DType dtype) { return kStepBytes / static_cast<int64_t>(size_of(dtype)); }

class SmallGroupsGenerator final : public Generator {
 public:
  SmallGroupsGenerator(const ir::Step& step, const GeneratorOptions& options)
      : step_(step),
        options_(options),
        dtype_(step.core.dtype()),
        filters_(step.core.dim(-1).sample()),
        group_(step.core.input(1).dim(-1).sample()),
        taps_(step.core.input(1).element_count().sample() / filters_ / group_),
        bundle_(bundle_channels(dtype_)) {}

  Variant default_variant() const override { return kShortTile; }

  Variant choose_variant(const plan::PlannedStep& planned) const override {
    constexpr int64_t kBlocksThatFillAMultiprocessor = 3;
    constexpr int64_t kNarrowestTallGroup = 4;  // Narrower ones have too many sums.
    const int64_t blocks = count_elements(planned.core_shape) / (kTallTile.rows * bundle_);
    const bool fills =
        blocks >= kBlocksThatFillAMultiprocessor * options_.architecture.multiprocessors;
    return fills && group_ >= kNarrowestTallGroup ? kTallTile : kShortTile;
  }

  std::vector<Variant> candidates(const plan::PlannedStep& /*planned*/) const override {
    return {kShortTile, kTallTile};
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    const int tile_rows = variant.get<BundleTile>().rows;
    const int stages = options_.architecture.compute_capability >= kAmpere ? 3 : 2;
    const int64_t bundles = ceil_div(filters_, bundle_);
    const Dim rows = row_count(step_.epilogue);
    KernelSource source("conv_small_groups.cuh", wide_index);
    const std::vector arguments{Struct(source, "Problem")
                                    .type("T", type_name(dtype_))
                                    .type("Unit", mma_unit(dtype_, options_))
                                    .constant("kTileRows", tile_rows)
                                    .constant("kTileColumns", bundle_)
                                    .constant("kStages", stages)
                                    .constant("kGroupChannels", group_)
                                    .size("batches", bundles)
                                    .size("rows", rows)
                                    .size("size_k", taps_ * bundle_)
                                    .define(),
                                define_im2col(source, step_, bundle_), define_filters(source),
                                define_epilogue(source, step_, full_width(dtype_))};
    const auto shared_bytes = static_cast<int>(stages * (tile_rows + bundle_) * kStepBytes);
    return {std::move(source).finish(
        "conv_small_groups", arguments,
        {ceil_div(rows, tile_rows) * bundles, kWarpgroupThreads, shared_bytes})};
  }

 private:
  std::string define_filters(KernelSource& source) const {
    const int64_t sharers = ceil_div(chunk_elements(dtype_), group_);
    const ir::Value weights = filters_in_whole_chunks(step_);
    return text(
        "BundledFilters<Stored>{{{}}}",
        Struct(source, "Stored")
            .constant("kBundle", bundle_)
            .constant("kSpan", sharers * group_)
            .constant("kFilters", filters_)
            .constant("kTaps", taps_)
            .pointer("data", {.kind = MemoryRef::Kind::constant, .constant = weights}, dtype_)
            .define());
  }

  const ir::Step& step_;
  GeneratorOptions options_;
  DType dtype_;
  int64_t filters_;
  int64_t group_;  ///< Its channels.
  int64_t taps_;
  int64_t bundle_;
};

}  // namespace

std::unique_ptr<Generator> small_groups_generator(const ir::Step& step,
                                                  const GeneratorOptions& options) {
  const auto* conv = step.core.as<ir::Conv>();
  const DType dtype = step.core.dtype();
  if (conv == nullptr || conv->groups == 1 || !uses_tensor_cores(dtype, options)) return nullptr;
  const ir::Value& weights = step.core.input(1);
  const int64_t group = weights.dim(-1).sample();
  const bool suits = weights.is_constant() && group > 1 && group < bundle_channels(dtype) &&
                     bundle_channels(dtype) % group == 0 &&
                     weights.dim(0).is(group * conv->groups) &&
                     divides(chunk_elements(dtype), weights.dim(0)) && has_aligned_pixels(step);
  return suits ? std::make_unique<SmallGroupsGenerator>(step, options) : nullptr;
}

ir::Value filters_in_whole_chunks(const ir::Step& step) {
  const ir::Value& given = step.core.input(1);
  const int64_t filters = given.dim(0).sample(), group = given.dim(-1).sample();
  const int64_t taps = given.element_count().sample() / filters / group;
  const int64_t sharers = ceil_div(chunk_elements(given.dtype()), group);
  if (sharers == 1) return reshape(given, {filters, taps, group});
  const Shape pairs{sharers, 1, sharers, 1};
  const ir::Value is_own =
      ir::map(ir::MapOp::equal, {ir::positions(pairs, 0), ir::positions(pairs, 2)});
  const ir::Value spread =
      select(is_own, reshape(given, {filters / (sharers * group), sharers, group * taps, 1, group}),
             ir::scalar(0, given.dtype()));
  return reshape(spread, {filters, taps, sharers * group});
}

std::string define_im2col(KernelSource& source, const ir::Step& step, int64_t channels) {
  const ir::Operand& image = step.operands[0];
  const int64_t all_channels =
      step.core.input(1).dim(-1).sample() * step.core.as<ir::Conv>()->groups;
  const std::string instance =
      Struct(source, "Image")
          .flag("kAligned",
                channels % chunk_elements(image.dtype()) == 0 && has_aligned_pixels(step))
          .constant("kChannels", all_channels)
          .constant("kGroupChannels", std::max<int64_t>(channels, 1))
          .size("pixel_stride", pixel_stride(step))
          .pointer("data", memory_of(image), image.dtype())
          .define();
  return text("Im2colSource<Image, Geometry>{{{}, {}}}", instance, define_geometry(source, step));
}

}  // namespace headrace::cuda
