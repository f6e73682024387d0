#include "cuda/codegen/conv_patches.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "base/dtype.h"
#include "base/elements.h"
#include "base/memory.h"
#include "cuda/codegen/conv_small_groups.h"
#include "cuda/codegen/formula_source.h"
#include "cuda/codegen/wgmma_source.h"
#include "cuda/codegen/window_source.h"
#include "ir/build.h"
#include "ir/quantized.h"

namespace headrace::cuda {
namespace {

/// What a warpgroup computes at once: pixels of the output, by filters.
struct PatchTile {
  int height;
  int width;
  int columns;
  int planes = 0;  ///< The chunks of each pixel that one step takes.
  int warpgroups = 0;

  std::string name() const {
    return text("patches{}x{}x{}/planes{}/warpgroups{}", height, width, columns, planes,
                warpgroups);
  }
  bool operator==(const PatchTile&) const = default;
};

// Each leaves a thread 64 sums, or fewer.
constexpr auto kImageTiles = std::to_array<PatchTile>({{16, 16, 32}, {8, 16, 32}, {8, 16, 64}});
constexpr auto kSignalTiles = std::to_array<PatchTile>({{1, 128, 32}, {1, 128, 64}});

constexpr int kMostWarpgroups = 4;
constexpr int kFewestWarpgroups = 2;  ///< One's epilogue hides behind another's matmuls.
constexpr int kMostPlanes = 4;
constexpr int64_t kMostTaps = 160;  ///< Their loop is unrolled.
constexpr int64_t kMostColumnTiles = 2;
constexpr int kBanksInChunks = 8;

constexpr int kBundle = 32;  ///< The filters and channels of a tile, in a grouped convolution.

bool is_grouped(const ir::Step& step) { return step.core.as<ir::Conv>()->groups > 1; }

/// Those that one filter reads from.
int64_t chunks_of(const ir::Step& step) {
  return ceil_div(step.core.input(1).dim(-1).sample(), chunk_elements(step.operands[0].dtype()));
}

int parts_of(const ir::Step& step, const PatchTile& tile) {
  return is_grouped(step) ? static_cast<int>(tile.planes / chunks_of(step)) : 1;
}

/// A window's axis, counted from the last; of size 1 if it has no such axis.
struct WindowAxis {
  int64_t size = 1, stride = 1, dilation = 1;

  WindowAxis(const ir::Window& window, size_t from_last) {
    if (from_last >= window.size.size()) return;
    const size_t axis = window.size.size() - 1 - from_last;
    size = window.size[axis];
    stride = window.strides[axis];
    dilation = window.dilations[axis];
  }

  /// The inputs under this many adjacent windows.
  int64_t span(int windows) const { return (windows - 1) * stride + (size - 1) * dilation + 1; }
};

/// How a tile's patch and filters lie in shared memory.
struct PatchLayout {
  PatchLayout(const ir::Step& step, const PatchTile& tile) {
    const WindowAxis x(window_of(step), 0), y(window_of(step), 1), z(window_of(step), 2);
    width = x.span(tile.width);
    height = y.span(tile.height);
    phase_width = ceil_div(width, x.stride);
    const int64_t line = x.stride * phase_width;
    // The planes of one pixel, which are copied together, start in different banks.
    plane_bytes =
        (round_up(z.size * height * line, int64_t{kBanksInChunks}) + kBanksInChunks / tile.planes) *
        kChunkBytes;
    for (int64_t tap = 0; tap < z.size * y.size * x.size; ++tap) {
      const int64_t across = tap % x.size * x.dilation;
      const int64_t down = tap / x.size / y.size * height + tap / x.size % y.size * y.dilation;
      tap_offsets.push_back((down * line + across % x.stride * phase_width + across / x.stride) *
                            kChunkBytes);
    }

    const int64_t step_chunks = std::ssize(tap_offsets) * tile.planes / parts_of(step, tile);
    steps = ceil_div(chunks_of(step), int64_t{tile.planes});
    filter_bytes = steps * round_up(step_chunks, int64_t{2}) * tile.columns * kChunkBytes;
    const int64_t octet = tile.height > 1 ? y.stride * line : 8;
    zero_bytes = step_chunks % 2 == 0 ? 0 : (7 * octet + 8) * kChunkBytes;
    warpgroup_bytes = 2 * tile.planes * plane_bytes;
  }

  int64_t shared_bytes(int warpgroups) const {
    return filter_bytes + warpgroups * warpgroup_bytes + zero_bytes;
  }

  int64_t width, height, phase_width;  ///< In pixels.
  int64_t plane_bytes;
  std::vector<int64_t> tap_offsets;
  int64_t steps;
  int64_t filter_bytes, warpgroup_bytes, zero_bytes;
};

class PatchGenerator final : public Generator {
 public:
  PatchGenerator(const ir::Step& step, const GeneratorOptions& options,
                 std::unique_ptr<Generator> general)
      : step_(step),
        options_(options),
        general_(std::move(general)),
        dtype_(step.operands[0].dtype()),
        filters_(step.core.dim(-1).sample()),
        chunks_(chunks_of(step)),
        groups_in_chunk_(ceil_div(chunk_elements(dtype_), step.core.input(1).dim(-1).sample())) {
    const bool is_signal = step.core.rank() == 3 || step.core.dim(-3).is(1);
    for (const PatchTile& shape :
         is_signal ? std::span<const PatchTile>(kSignalTiles) : kImageTiles) {
      if (const auto tile = fitted(shape); tile && suits(*tile)) tiles_.push_back(*tile);
    }
  }

  Variant default_variant() const override { return general_->default_variant(); }

  Variant choose_variant(const plan::PlannedStep& planned) const override {
    std::optional<PatchTile> chosen;
    for (const PatchTile& tile : tiles_) {
      if (pays(tile, planned.core_shape) && (!chosen || column_tiles(tile) < column_tiles(*chosen)))
        chosen = tile;
    }
    return chosen ? *chosen : general_->choose_variant(planned);
  }

  std::vector<Variant> candidates(const plan::PlannedStep& planned) const override {
    std::vector<Variant> variants(tiles_.begin(), tiles_.end());
    std::ranges::copy(general_->candidates(planned), std::back_inserter(variants));
    return variants;
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    if (const auto tile = variant.as<PatchTile>()) return {convolve(*tile, wide_index)};
    return general_->generate(variant, wide_index);
  }

 private:
  int64_t column_tiles(const PatchTile& tile) const {
    return ceil_div(filters_, int64_t{tile.columns});
  }

  bool is_hopper() const { return options_.architecture.compute_capability == kHopper; }

  bool suits(const PatchTile& tile) const {
    // These need the registers that a tall tile's sums would take.
    const bool needs_registers = groups_in_chunk_ > 1 || (dtype_ == DType::f32 && chunks_ == 1);
    if (needs_registers && tile.height > kImageTiles.back().height) return false;
    if (is_grouped(step_)) return tile.columns == kBundle;
    const bool wastes_little =
        2 * filters_ > tile.columns || tile.columns == kImageTiles.front().columns;
    return wastes_little && column_tiles(tile) <= kMostColumnTiles;
  }

  bool pays(const PatchTile& tile, const std::vector<int64_t>& shape) const {
    constexpr double kLeastFill = 0.7;
    constexpr int64_t kFewestTilesPerMultiprocessor = 2;
    constexpr int64_t kFewestChunksForTma = 4;
    const bool is_thin = is_grouped(step_) || chunks_ < kFewestChunksForTma;
    // TMA's im2col keeps wgmma busy enough with more filters than these.
    const int64_t most_filters = dtype_ == DType::f32 && is_hopper() ? 32 : 64;
    if (!is_thin && filters_ > most_filters) return false;

    const int64_t tiles = tile_count(tile, shape);
    const int64_t pixels = count_elements(shape) / filters_;
    const bool fills_tiles = static_cast<double>(pixels) >=
                             kLeastFill * static_cast<double>(tiles * tile.height * tile.width);
    const bool fills_gpu = tiles * column_tiles(tile) >=
                           kFewestTilesPerMultiprocessor * options_.architecture.multiprocessors;
    return fills_tiles && (fills_gpu || (is_thin && dtype_ != DType::f32));
  }

  template <class Size>
  static Size tile_count(const PatchTile& tile, const std::vector<Size>& shape) {
    Size count = ceil_div(shape.end()[-2], tile.width);
    for (size_t axis = 0; axis + 2 < shape.size(); ++axis)
      count = count * (axis + 3 == shape.size() ? ceil_div(shape[axis], tile.height) : shape[axis]);
    return count;
  }

  /// With the most warpgroups that there is room for, and then the longest steps.
  std::optional<PatchTile> fitted(PatchTile tile) const {
    for (tile.warpgroups = kMostWarpgroups; tile.warpgroups >= kFewestWarpgroups;
         --tile.warpgroups) {
      for (const int planes : {kMostPlanes, 2, 1}) {
        tile.planes = planes;
        const int fewest = is_grouped(step_) ? kMostPlanes : chunks_ == 1 ? 1 : 2;
        const bool suits_channels = planes == fewest || (planes > fewest && chunks_ % planes == 0);
        if (suits_channels && PatchLayout(step_, tile).shared_bytes(tile.warpgroups) <=
                                  options_.architecture.shared_bytes_per_block)
          return tile;
      }
    }
    return std::nullopt;
  }

  /// `[column tile and part][step][tap][plane][column][chunk]`, with the taps in `order`.
  ir::Value packed_filters(const PatchTile& tile, const std::vector<int64_t>& order) const {
    const int parts = parts_of(step_, tile);
    const int64_t planes = tile.planes / parts, chunk = chunk_elements(dtype_);
    ir::Value lines = filters_in_whole_chunks(step_);
    if (!std::ranges::is_sorted(order))
      lines = take(lines, ir::constant(from_integers(DType::i64, {std::ssize(order)}, order)), 1);
    lines = padded_to_multiple(lines, 1, planes == 1 ? 2 : 1);
    lines = padded_to_multiple(padded_to_multiple(lines, 2, planes * chunk), 0, tile.columns);
    const Shape split{column_tiles(tile) * parts,
                      tile.columns / parts,
                      lines.dim(1),
                      floor_div(lines.dim(2), planes * chunk),
                      planes,
                      chunk};
    if (parts == 1) lines = in_feeding_order(merge_axes(lines, 1, 3));
    return permute(reshape(lines, split), {0, 3, 2, 4, 1, 5});
  }

  Recipe convolve(const PatchTile& tile, bool wide_index) const {
    PatchLayout layout(step_, tile);
    // A pair of taps is given to wgmma as an address and a distance, which cannot be negative.
    std::vector<int64_t> order(layout.tap_offsets.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int64_t tap) { return layout.tap_offsets[tap]; });
    std::ranges::sort(layout.tap_offsets);

    // It would truncate float32, which only TMA rounds on the way, and cannot mask a group.
    const bool uses_wgmma = is_hopper() && dtype_ != DType::f32 && groups_in_chunk_ == 1;
    const int parts = parts_of(step_, tile);
    const Dim tiles = tile_count(tile, step_.core.shape());
    KernelSource source("conv_patches.cuh", wide_index);
    Struct problem(source, "Problem");
    problem.type("T", type_name(dtype_))
        .type("Unit", mma_unit(step_, options_))
        .flag("kUsesWgmma", uses_wgmma)
        .constant("kWarpgroups", tile.warpgroups)
        .constant("kTileY", tile.height)
        .constant("kTileX", tile.width)
        .constant("kBlockY", std::min(tile.height, 8))
        .constant("kTileColumns", tile.columns)
        .constant("kColumnTiles", column_tiles(tile))
        .flag("kGrouped", is_grouped(step_))
        .constant("kParts", parts)
        .constant("kGroupsInChunk", groups_in_chunk_)
        .constant("kChannels",
                  step_.core.input(1).dim(-1).sample() * step_.core.as<ir::Conv>()->groups)
        .constant("kSteps", layout.steps)
        .constant("kPlanes", tile.planes)
        .constant("kPatchY", layout.height)
        .constant("kPatchX", layout.width)
        .constant("kPhaseWidth", layout.phase_width)
        .constant("kPlaneBytes", layout.plane_bytes)
        .constant("kZeroBytes", layout.zero_bytes)
        .member(text("static __forceinline__ int tap_offset(int tap) {{\n"
                     "    constexpr int kOffsets[] = {{{}}};\n    return kOffsets[tap];\n  }}",
                     join(layout.tap_offsets)))
        .size("tiles", tiles)
        .size("rows", row_count(step_.epilogue))
        .size("columns", filters_)
        .size("pixel_stride", pixel_stride(step_))
        .pointer("image", memory_of(step_.operands[0]), dtype_)
        .pointer("filters",
                 {.kind = MemoryRef::Kind::constant, .constant = packed_filters(tile, order)},
                 dtype_);
    if (uses_wgmma) problem.member(wgmma_method("multiply", {dtype_, tile.columns / parts}));
    const std::vector arguments{
        problem.define(), define_geometry(source, step_),
        define_epilogue(source, step_, width_dividing(filters_, full_width(dtype_)))};
    const Dim blocks = min(
        tiles, std::max<int64_t>(options_.architecture.multiprocessors / column_tiles(tile), 1));
    return std::move(source).finish(
        "conv_patches", arguments,
        {.blocks = blocks * column_tiles(tile),
         .threads = tile.warpgroups * kWarpgroupThreads,
         .shared_bytes = static_cast<int>(layout.shared_bytes(tile.warpgroups))});
  }

  const ir::Step& step_;
  GeneratorOptions options_;
  std::unique_ptr<Generator> general_;
  DType dtype_;
  int64_t filters_;
  int64_t chunks_;
  int64_t groups_in_chunk_;
  std::vector<PatchTile> tiles_;
};

}  // namespace

std::unique_ptr<Generator> with_patches(const ir::Step& step, const GeneratorOptions& options,
                                        std::unique_ptr<Generator> general) {
  const ir::Value& weights = step.core.input(1);
  if (!weights.is_constant() || weights.element_count().is(0)) return general;
  const int64_t taps =
      weights.element_count().sample() / weights.dim(0).sample() / weights.dim(-1).sample();
  const DType dtype = step.operands[0].dtype();
  const int64_t channels = weights.dim(-1).sample(), groups = step.core.as<ir::Conv>()->groups;
  const bool suits_groups = is_half(dtype) && 2 * channels >= chunk_elements(dtype) &&
                            kBundle % channels == 0 && weights.dim(0).is(channels * groups) &&
                            divides(chunk_elements(dtype), weights.dim(0));
  const bool suits = (groups == 1 ? channels % chunk_elements(dtype) == 0 : suits_groups) &&
                     uses_tensor_cores(step, options) && taps > 1 && taps <= kMostTaps &&
                     has_aligned_pixels(step);
  if (!suits) return general;
  return std::make_unique<PatchGenerator>(step, options, std::move(general));
}

}  // namespace headrace::cuda
