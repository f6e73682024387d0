// Matmuls whose block-quantized weights decode straight into tensor-core operands.
#include "cuda/codegen/fragment_matmul.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/memory.h"
#include "cuda/codegen/batched_map.h"
#include "cuda/codegen/formula_source.h"
#include "cuda/codegen/gemv_rows.h"
#include "cuda/codegen/weight_fragments.h"
#include "cuda/codegen/wgmma_source.h"

namespace headrace::cuda {
namespace {

/// Right for any number of rows, but each `rows` of them decode the weights again.
struct FragmentGemv {
  Gemv block;
  int warps;

  std::string name() const { return text("{}/warps{}", block.name(), warps); }
  bool operator==(const FragmentGemv&) const = default;
};

/// Two warpgroups take 64 columns each, or the steps of K in turn.
struct FragmentTile {
  int rows;
  int columns;

  int split_k;

  int step_groups() const { return 128 / columns; }
  std::string name() const { return text("wgmma{}x{}/splitk{}", rows, columns, split_k); }
  bool operator==(const FragmentTile&) const = default;
};

constexpr int kMostGemvRows = 8;
constexpr int64_t kStepsPerRound = 4;
constexpr int kFewestGemvWarps = 4;  ///< They have a thread for each result.
constexpr int kMostGemvWarps = 16;
constexpr int64_t kResidentGemvBlocks = 3;  ///< For each multiprocessor.
/// Their staged rows must fit a block's static shared memory.
constexpr int kMostWarpRows = 64;

/// Up to these rows the GEMV is ahead of wgmma, and of the tiles on `mma.sync`.
constexpr int64_t kMostRowsAheadOfWgmma = 8;
constexpr int64_t kMostRowsAheadOfTiles = 48;

constexpr int kFewestTileRows = 16;
constexpr int kMostTileRows = 128;
constexpr int kNarrowTile = 64;
constexpr int kWideTile = 128;
constexpr int kLargestCluster = 8;
constexpr int64_t kFewestStepsPerSplit = 4;

/// Beside the weights of the kernel that still runs.
bool fits_l2(int64_t bytes) { return bytes <= int64_t{16} << 20; }

int power_of_two_within(int64_t wanted, int least, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(wanted, least, most))));
}

/// For each multiprocessor, as the registers allow.
int resident_blocks(const FragmentTile& tile) { return tile.rows <= 32 ? 3 : 2; }

class FragmentMatMulGenerator final : public Generator {
 public:
  FragmentMatMulGenerator(const ir::Step& step, const GeneratorOptions& options,
                          std::unique_ptr<Generator> tiled)
      : step_(step),
        architecture_(options.architecture),
        tiled_(std::move(tiled)),
        columns_(step.core.dim(1).sample()),
        steps_(input().layout.shape[1].sample() / kFragmentStepK),
        has_wgmma_(architecture_.compute_capability == kHopper && has_separate_rows()) {}

  Variant default_variant() const override { return gemv_for(kMostGemvRows); }

  Variant choose_variant(const plan::PlannedStep& planned) const override {
    const int64_t rows = planned.core_shape.front();
    if (has_wgmma_ && rows > kMostRowsAheadOfWgmma && rows < kTmaSizeLimit) return tile_for(rows);
    return rows <= kMostRowsAheadOfTiles ? gemv_for(rows) : tiled_->choose_variant(planned);
  }

  std::vector<Variant> candidates(const plan::PlannedStep& planned) const override {
    const int64_t rows = planned.core_shape.front();
    const FragmentGemv gemv = gemv_for(rows);
    std::vector<Variant> variants{tiled_->choose_variant(planned), gemv};

    if (gemv.block.inlines_norm)
      variants.emplace_back(FragmentGemv{{.rows = gemv.block.rows}, gemv.warps});

    if (gemv.warps > kFewestGemvWarps)
      variants.emplace_back(FragmentGemv{gemv.block, gemv.warps / 2});
    if (!has_wgmma_) return variants;
    const int tile_rows = power_of_two_within(rows, kFewestTileRows, kMostTileRows);
    for (int split_k = 1; split_k <= kLargestCluster; split_k *= 2) {
      variants.emplace_back(FragmentTile{tile_rows, kNarrowTile, split_k});
      variants.emplace_back(FragmentTile{tile_rows, kWideTile, split_k});
    }
    return variants;
  }

  bool is_right_for(const Variant& variant, const plan::PlannedStep& planned) const override {
    if (variant.as<FragmentTile>()) return planned.core_shape.front() < kTmaSizeLimit;
    return Generator::is_right_for(variant, planned) || tiled_->is_right_for(variant, planned);
  }

  bool inlines_producers(const Variant& variant) const override {
    const auto gemv = variant.as<FragmentGemv>();
    return gemv && gemv->block.inlines_norm;
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    if (const auto gemv = variant.as<FragmentGemv>()) return {generate_gemv(*gemv, wide_index)};
    if (const auto tile = variant.as<FragmentTile>()) return {generate_tile(*tile, wide_index)};
    return tiled_->generate(variant, wide_index);
  }

 private:
  const ir::Operand& input() const { return step_.operands[0]; }
  const Dim& rows() const { return step_.core.dim(0); }

  /// As TMA demands.
  bool has_separate_rows() const {
    const ir::Layout& layout = input().layout;
    return layout.shape[0].is(1) || provably_at_most(layout.shape[1], layout.strides[0]);
  }

  FragmentGemv gemv_for(int64_t rows) const {
    const int own_rows = power_of_two_within(rows, 1, kMostGemvRows);
    const int most_warps = std::min(kMostGemvWarps, kMostWarpRows / own_rows);
    // Blocks that start after the first wave would have nothing to hide their norms behind.
    const bool is_one_wave = rows * ceil_div(columns_, kFragmentColumns) <=
                             kResidentGemvBlocks * architecture_.multiprocessors;
    return {{own_rows, is_one_wave && gains_by_inlining_norm(step_, rows)},
            power_of_two_within(ceil_div(steps_, kStepsPerRound), kFewestGemvWarps, most_warps)};
  }

  // Wide tiles halve the traffic of the rows, and splits fill the GPU.
  FragmentTile tile_for(int64_t rows) const {
    const int64_t multiprocessors = architecture_.multiprocessors;
    FragmentTile tile{power_of_two_within(rows, kFewestTileRows, kMostTileRows), kWideTile, 1};
    const auto blocks = [&] {
      return ceil_div(rows, tile.rows) * ceil_div(columns_, tile.columns) * tile.split_k;
    };
    if (blocks() <= multiprocessors) tile.columns = kNarrowTile;
    // The sums of a tall tile are slow to exchange.
    const int largest_split = tile.rows == kMostTileRows ? kLargestCluster / 2 : kLargestCluster;
    while (blocks() <= multiprocessors && tile.split_k < largest_split &&
           steps_ >= 2 * kFewestStepsPerSplit * tile.split_k) {
      tile.split_k *= 2;
    }
    return tile;
  }

  Recipe generate_gemv(const FragmentGemv& gemv, bool wide_index) const {
    const int threads = gemv.warps * kWarpThreads;
    KernelSource source("fragment_gemv.cuh", wide_index);
    const std::vector arguments{Struct(source, "Problem")
                                    .constant("kWarps", gemv.warps)
                                    .constant("kRows", gemv.block.rows)
                                    .constant("kColumns", columns_)
                                    .size("rows", rows())
                                    .define(),
                                define_gemv_rows(source, step_, gemv.block, threads),

                                define_weight_fragments(source, step_),
                                define_epilogue(source, step_, least_width(step_))};
    const Dim blocks = ceil_div(rows(), gemv.block.rows) * ceil_div(columns_, kFragmentColumns);
    return std::move(source).finish("fragment_gemv", arguments, {blocks, threads});
  }

  Recipe generate_tile(const FragmentTile& tile, bool wide_index) const {
    constexpr int kMostStages = 8;
    constexpr int kFewestStages = 4;
    constexpr int kFewestWeightStages = 4;
    constexpr int kBarrierBytes = 16 * kMostStages;
    constexpr int kSystemBytes = 1024;  // For each block.
    const int room = architecture_.shared_bytes_per_block / resident_blocks(tile) - kSystemBytes -
                     kSwizzleAlignmentBytes - kBarrierBytes;
    const int threads = 2 * kWarpgroupThreads;
    const int stage_bytes = tile.rows * kStepBytes;
    const int weight_bytes = threads * fragment_bytes_per_lane(step_);
    const int stages = std::clamp((room - kFewestWeightStages * weight_bytes) / stage_bytes,
                                  kFewestStages, kMostStages) /
                       tile.step_groups() * tile.step_groups();
    const auto turns =
        static_cast<int>(ceil_div(steps_, int64_t{tile.split_k} * tile.step_groups()));
    const int weight_stages = std::min(turns, (room - stages * stage_bytes) / weight_bytes);
    // Through a cluster, loads are quickest if a warp's are adjacent.
    const int width = tile.split_k > 1 ? full_width(DType::f32) : full_width(input().dtype());

    const DType dtype = input().dtype();
    const auto& [shape, strides, offset] = input().layout;
    const Dim row_bytes =
        (shape[0].is(1) ? shape[1] : strides[0]) * static_cast<int64_t>(size_of(dtype));
    KernelSource source("fragment_matmul_hopper.cuh", wide_index);
    const std::vector arguments{
        Struct(source, "Problem")
            .constant("kTileRows", tile.rows)
            .constant("kTileColumns", tile.columns)
            .constant("kSplitK", tile.split_k)
            .constant("kStages", stages)
            .constant("kStepGroups", tile.step_groups())
            .constant("kWeightStages", weight_stages)
            .flag("kPrefetches", fits_l2(step_.core.input(1).element_count().sample()))
            .constant("kColumns", columns_)
            .size("rows", rows())
            .value("input",
                   source.tensor_map(
                       {memory_of(input()), dtype, {shape[1], shape[0]}, {row_bytes}, tile.rows}))
            .member(wgmma_method("multiply",
                                 {.dtype = dtype, .columns = tile.rows, .a_in_registers = true}))
            .define(),
        define_weight_fragments(source, step_),
        define_epilogue(source, step_, width_dividing(columns_, width))};
    return std::move(source).finish(
        "fragment_matmul", arguments,
        {.blocks = ceil_div(rows(), tile.rows) * ceil_div(columns_, tile.columns) * tile.split_k,
         .threads = threads,
         .shared_bytes = kSwizzleAlignmentBytes + stages * stage_bytes +
                         weight_stages * weight_bytes + kBarrierBytes,
         .blocks_per_multiprocessor = resident_blocks(tile),
         .cluster_blocks = tile.split_k});
  }

  const ir::Step& step_;
  Architecture architecture_;
  std::unique_ptr<Generator> tiled_;
  int64_t columns_;
  int64_t steps_;
  bool has_wgmma_;
};

}  // namespace

std::unique_ptr<Generator> fragment_matmul_generator(const ir::Step& step,
                                                     const GeneratorOptions& options,
                                                     std::unique_ptr<Generator> tiled) {
  return std::make_unique<FragmentMatMulGenerator>(step, options, std::move(tiled));
}

}  // namespace headrace::cuda
