#include <algorithm>
#include <bit>
#include <utility>

#include "base/dtype.h"
#include "base/memory.h"
#include "cuda/codegen/attention_grouped.h"
#include "cuda/codegen/attention_pipelined.h"
#include "cuda/codegen/attention_survey.h"
#include "cuda/codegen/formula_source.h"
#include "cuda/codegen/wgmma_source.h"

namespace headrace::cuda {
namespace {

/// Flash attention: a block holds a tile of queries, and the keys stream past it.
struct QueryTile {
  int queries;
  bool uses_wgmma = false;
  /// It takes a survey before this kernel.
  bool skips_hidden_keys = false;

  QueryTile skipping() const { return {queries, uses_wgmma, true}; }
  std::string name() const {
    return text("{}/queries{}{}", uses_wgmma ? "wgmma" : "mma", queries,
                skips_hidden_keys ? "/skipping" : "");
  }
  bool operator==(const QueryTile&) const = default;
};

/// For a decoder's few queries: each has a cluster of blocks, which split the KV cache.
struct DecodeSplit {
  int blocks;

  std::string name() const { return text("decode/splitkv{}", blocks); }
  bool operator==(const DecodeSplit&) const = default;
};

constexpr QueryTile kMmaTile{.queries = 64};
/// Twice the queries for each warp, and so for each read of the keys.
constexpr QueryTile kTallMmaTile{.queries = 128};
constexpr QueryTile kWgmmaTile{.queries = 64, .uses_wgmma = true};
constexpr DecodeSplit kDecodeByBlock{.blocks = 1};
constexpr DecodeSplit kDecodeByCluster{.blocks = 8};

// Float32 stays with the decoding kernel for longer, as it is not rounded there.
constexpr int kMostDecodeQueriesOfHalves = 2;
constexpr int kMostDecodeQueriesOfFloats = 8;

/// A cluster costs the time in which one multiprocessor reads about this much.
constexpr int64_t kClusterCostBytes = 100'000;
/// For each multiprocessor.
constexpr int64_t kBlocksThatFillTheGpu = 2;
/// A tall tile may add one part in this many to the padded queries.
constexpr int64_t kTallPaddingParts = 8;

/// Of a key and its value. Up to here, there are registers for twice the queries.
constexpr int64_t kSmallHeadBytes = 256;
constexpr int kWgmmaBlocksWithSmallHeads = 4;  ///< For each multiprocessor.
constexpr int kSharedBytesBudget = 100 << 10;

/// Head sizes are padded to whole `mma` instructions, and for wgmma to swizzled panels.
constexpr int64_t kMmaElements = 16;
constexpr int64_t kPanelElements = 64;

/// How keys and values pass through shared memory.
struct KeyPipeline {
  int keys;  ///< In each stage.
  int stages;
};

class AttentionGenerator final : public Generator {
 public:
  AttentionGenerator(const ir::Step& step, const GeneratorOptions& options)
      : step_(step),
        options_(options),
        dtype_(step.core.dtype()),
        head_size_(step_.head_size()),
        value_head_size_(step_.value_head_size()),
        suits_decode_(suits_decode()) {}

  Variant default_variant() const override { return kMmaTile; }

  Variant choose_variant(const plan::PlannedStep& planned) const override {
    const auto& shape = planned.operands[0].shape;
    const int64_t sequences =
        step_.is_packed() ? planned.operands[attention().starts_operand()].shape[0] - 1 : shape[0];
    const int64_t queries = ceil_div(shape[0] * shape[2], std::max<int64_t>(sequences, 1));
    const int most_decode_queries =
        is_half(dtype_) ? kMostDecodeQueriesOfHalves : kMostDecodeQueriesOfFloats;
    if (suits_decode_ && queries <= most_decode_queries)
      return repays_cluster(planned) ? kDecodeByCluster : kDecodeByBlock;

    // While each tile has a multiprocessor to itself, the one that sees every key sets the time.
    const int64_t heads = sequences * shape[1];
    const QueryTile tile = choose_tile(heads, queries);
    const bool tiles_share =
        heads * ceil_div(queries, tile.queries) > options_.architecture.multiprocessors;
    return tiles_share && repays_survey(step_, planned) ? tile.skipping() : tile;
  }

  std::vector<Variant> candidates(const plan::PlannedStep& planned) const override {
    std::vector<Variant> variants;
    const auto add_tile = [&](const QueryTile& tile) {
      variants.emplace_back(tile);
      if (can_be_surveyed(step_) && step_.capacity(planned) > 0)
        variants.emplace_back(tile.skipping());
    };
    add_tile(kMmaTile);
    if (has_small_heads()) add_tile(kTallMmaTile);
    if (suits_decode_) variants.emplace_back(kDecodeByBlock);
    if (suits_decode_ && is_hopper()) variants.emplace_back(kDecodeByCluster);
    if (suits_wgmma()) add_tile(kWgmmaTile);
    return variants;
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    std::vector<Recipe> recipes;
    if (step_.appends()) recipes.push_back(append_recipe(step_.caches(), options_, wide_index));
    if (const auto split = variant.as<DecodeSplit>()) {
      recipes.push_back(decode(*split, wide_index));
      return recipes;
    }
    const QueryTile tile = variant.get<QueryTile>();
    if (tile.skips_hidden_keys)
      recipes.push_back(survey_recipe(step_, tiling_of(tile), wide_index));
    recipes.push_back(flash(tile, wide_index));
    return recipes;
  }

 private:
  const ir::Attention& attention() const { return step_.attention(); }

  bool is_hopper() const { return options_.architecture.compute_capability == kHopper; }
  int64_t blocks_to_fill_gpu() const {
    return kBlocksThatFillTheGpu * options_.architecture.multiprocessors;
  }

  /// The elements that a lane reads of each key.
  int key_chunk() const { return full_width(step_.operand(1).dtype()); }

  int64_t line_bytes() const {
    return (round_up(head_size_, kMmaElements) + round_up(value_head_size_, kMmaElements)) *
           static_cast<int64_t>(size_of(dtype_));
  }

  bool has_small_heads() const {
    return line_bytes() <= kSmallHeadBytes && uses_tensor_cores(dtype_, options_);
  }

  bool suits_decode() const {
    return !step_.is_packed() && step_.is_vectorisable(key_chunk()) &&
           std::max(head_size_, value_head_size_) <= int64_t{kWarpThreads} * key_chunk();
  }

  QueryTile choose_tile(int64_t heads, int64_t queries) const {
    if (heads * ceil_div(queries, kTallMmaTile.queries) < blocks_to_fill_gpu()) return kMmaTile;
    if (suits_wgmma()) return kWgmmaTile;

    const int64_t padded_queries = round_up(queries, kMmaTile.queries);
    const int64_t added_padding = round_up(queries, kTallMmaTile.queries) - padded_queries;
    const bool wastes_little = added_padding * kTallPaddingParts <= padded_queries;
    return wastes_little && has_small_heads() ? kTallMmaTile : kMmaTile;
  }

  bool repays_cluster(const plan::PlannedStep& planned) const {
    const int64_t queries = count_elements(planned.core_shape) / value_head_size_;
    const int64_t keys = step_.capacity(planned);
    const int64_t bytes_per_query =
        keys * (head_size_ + value_head_size_) * kChunkBytes / key_chunk();
    return is_hopper() && bytes_per_query >= kClusterCostBytes &&
           queries * kDecodeByCluster.blocks <= blocks_to_fill_gpu();
  }

  // Keys take up to two panels. Values take part of one, or two whole ones.
  bool suits_wgmma() const {
    const bool values_fit = value_head_size_ <= kPanelElements ||
                            round_up(value_head_size_, kMmaElements) == 2 * kPanelElements;
    return is_hopper() && is_half(dtype_) && head_size_ <= 2 * kPanelElements && values_fit;
  }

  int shared_bytes(const QueryTile& tile, const KeyPipeline& pipeline) const {
    const int64_t keys = int64_t{pipeline.stages} * pipeline.keys;
    if (!tile.uses_wgmma) {
      // After a key and its value, against bank conflicts.
      constexpr int kSpareBytes = 2 * kChunkBytes;
      return static_cast<int>(keys * (line_bytes() + kSpareBytes));
    }
    const int64_t key_bytes = ceil_div(head_size_, kPanelElements) * kStepBytes;
    const int64_t value_bytes = ceil_div(value_head_size_, kPanelElements) * kStepBytes;
    const int64_t query_tile_bytes = tile.queries * key_bytes;
    return static_cast<int>(keys * (key_bytes + value_bytes) + query_tile_bytes +
                            kSwizzleAlignmentBytes);
  }

  KeyPipeline pipeline_for(const QueryTile& tile) const {
    constexpr int kMostKeys = 64;
    constexpr int kFewestKeys = 16;
    const int budget = std::min(options_.architecture.shared_bytes_per_block, kSharedBytesBudget);
    KeyPipeline pipeline{.keys = uses_tensor_cores(dtype_, options_) ? kMostKeys : kFewestKeys,
                         .stages = 2};
    while (shared_bytes(tile, pipeline) > budget && pipeline.keys > kFewestKeys) pipeline.keys /= 2;
    if (shared_bytes(tile, pipeline) > budget) pipeline.stages = 1;
    return pipeline;
  }

  Recipe decode(const DecodeSplit& split, bool wide_index) const {
    constexpr int kThreadsAlone = 512;
    constexpr int kThreadsInCluster = 128;
    const int threads = split.blocks == 1 ? kThreadsAlone : kThreadsInCluster;
    const auto chunks = static_cast<uint64_t>(std::max(head_size_, value_head_size_) / key_chunk());
    KernelSource source("attention_decode.cuh", wide_index);
    Struct problem(source, "Problem");
    problem.constant("kThreads", threads)
        .constant("kSplitKv", split.blocks)
        .constant("kChunk", key_chunk())
        .constant("kTeam", static_cast<int64_t>(std::bit_ceil(chunks)));
    const std::vector<std::string> arguments = step_.define_arguments(source, problem);
    const Dim blocks = product(std::span(step_.query_shape()).first(3)) * split.blocks;
    return std::move(source).finish(
        "decode_attention", arguments,
        {.blocks = blocks, .threads = threads, .cluster_blocks = split.blocks});
  }

  AttentionTiling tiling_of(const QueryTile& tile) const {
    return {tile.queries, pipeline_for(tile).keys, tile.skips_hidden_keys};
  }

  Recipe flash(const QueryTile& tile, bool wide_index) const {
    const KeyPipeline pipeline = pipeline_for(tile);
    KernelSource source(tile.uses_wgmma ? "attention_hopper.cuh" : "attention.cuh", wide_index);
    Struct problem(source, "Problem");
    problem.type("Matmuls", tile.uses_wgmma ? "WgmmaMatmuls<Problem>" : "MmaMatmuls<Problem>")
        .type("Unit", mma_unit(dtype_, options_))
        .constant("kStages", pipeline.stages);
    add_tiling(problem, step_, tiling_of(tile));
    if (tile.uses_wgmma) {
      const Wgmma score{.dtype = dtype_, .columns = pipeline.keys};
      const Wgmma weigh{
          .dtype = dtype_,
          .columns = std::min(round_up(value_head_size_, kMmaElements), kPanelElements),
          .a_in_registers = true,
          .b_is_transposed = true};
      problem.member(wgmma_method("score", score)).member(wgmma_method("weigh", weigh));
    }
    const std::vector<std::string> arguments = step_.define_arguments(source, problem);

    const int resident = tile.uses_wgmma && has_small_heads() ? kWgmmaBlocksWithSmallHeads : 1;
    return std::move(source).finish("flash_attention", arguments,
                                    {.blocks = step_.sequences() * step_.query_shape()[1] *
                                               ceil_div(step_.longest(), tile.queries),
                                     .threads = kWarpgroupThreads,
                                     .shared_bytes = shared_bytes(tile, pipeline),
                                     .blocks_per_multiprocessor = resident});
  }

  AttentionStep step_;
  GeneratorOptions options_;
  DType dtype_;
  int64_t head_size_;
  int64_t value_head_size_;
  bool suits_decode_;
};

}  // namespace

std::unique_ptr<Generator> attention_generator(const ir::Step& step,
                                               const GeneratorOptions& options) {
  auto general = std::make_unique<AttentionGenerator>(step, options);
  return with_grouped_decode(step, options,
                             with_pipelined_attention(step, options, std::move(general)));
}

}  // namespace headrace::cuda
