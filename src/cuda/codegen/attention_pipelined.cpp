#include "cuda/codegen/attention_pipelined.h"

#include <algorithm>
#include <utility>

#include "base/dtype.h"
#include "base/memory.h"
#include "cuda/codegen/attention_survey.h"
#include "cuda/codegen/batched_map.h"
#include "cuda/codegen/wgmma_source.h"

namespace headrace::cuda {
namespace {

struct PipelinedTile {
  AttentionTiling tiling;

  std::string name() const {
    return text("pipelined{}x{}{}", tiling.queries, tiling.keys,
                tiling.is_surveyed ? "/skipping" : "");
  }
  bool operator==(const PipelinedTile&) const = default;
};

constexpr int kGroupQueries = 64;
constexpr int64_t kPanelElements = 64;
constexpr int64_t kMmaElements = 16;
constexpr double kGainOfThreeGroups = 1.12;  ///< In queries a second.
constexpr int kMostStages = 4;
constexpr int kBarrierBytes = 256;
/// Of keys and values, for the heads that are worked on together.
constexpr int64_t kSectionBytes = 24 << 20;

class PipelinedGenerator final : public Generator {
 public:
  PipelinedGenerator(const ir::Step& step, const GeneratorOptions& options,
                     std::unique_ptr<Generator> general)
      : step_(step), options_(options), general_(std::move(general)) {}

  Variant default_variant() const override { return general_->default_variant(); }

  Variant choose_variant(const plan::PlannedStep& planned) const override {
    const std::vector<int64_t>& shape = planned.operands[0].shape;
    const int64_t queries = shape[2];
    PipelinedTile tile = tile_of(2, repays_survey(step_, planned));
    const int64_t jobs = shape[0] * shape[1] * ceil_div(queries, tile.tiling.queries);
    // With few keys, jobs in series are all start and end, which many small blocks hide better.
    const int multiprocessors = options_.architecture.multiprocessors;
    const int fewest_keys = jobs > multiprocessors ? 2 * tile.tiling.keys : tile.tiling.keys / 2;
    const bool has_enough = queries > kGroupQueries && step_.capacity(planned) > fewest_keys &&
                            2 * jobs > multiprocessors;

    if (!has_enough || !is_addressable(planned)) return general_->choose_variant(planned);
    if (!has_small_heads()) return tile;
    const PipelinedTile taller = tile_of(3, tile.tiling.is_surveyed);
    const auto rows_in_series = [&](const PipelinedTile& of) {
      const int64_t count = shape[0] * shape[1] * ceil_div(queries, of.tiling.queries);
      return static_cast<double>(ceil_div(count, multiprocessors) * of.tiling.queries);
    };
    return rows_in_series(taller) < kGainOfThreeGroups * rows_in_series(tile) ? taller : tile;
  }

  std::vector<Variant> candidates(const plan::PlannedStep& planned) const override {
    std::vector<Variant> variants = general_->candidates(planned);
    if (!is_addressable(planned)) return variants;
    variants.emplace_back(tile_of(2, /*is_surveyed=*/false));
    if (can_be_surveyed(step_)) variants.emplace_back(tile_of(2, /*is_surveyed=*/true));
    if (has_small_heads()) variants.emplace_back(tile_of(3, can_be_surveyed(step_)));
    return variants;
  }

  bool is_right_for(const Variant& variant, const plan::PlannedStep& planned) const override {
    return variant.as<PipelinedTile>() ? is_addressable(planned)
                                       : general_->is_right_for(variant, planned);
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    const auto tile = variant.as<PipelinedTile>();
    if (!tile) return general_->generate(variant, wide_index);
    std::vector<Recipe> recipes;
    if (step_.appends()) recipes.push_back(append_recipe(step_.caches(), options_, wide_index));
    if (tile->tiling.is_surveyed) recipes.push_back(survey_recipe(step_, tile->tiling, wide_index));
    recipes.push_back(attend(tile->tiling, wide_index));
    return recipes;
  }

 private:
  /// There are then registers for a third warpgroup, whose softmax fills the others' gaps.
  bool has_small_heads() const { return step_.value_head_size() <= kPanelElements; }

  static int64_t line_bytes(int64_t head_size) {
    return ceil_div(head_size, kPanelElements) * kStepBytes;
  }
  int64_t key_and_value_bytes() const {
    return line_bytes(step_.head_size()) + line_bytes(step_.value_head_size());
  }

  PipelinedTile tile_of(int warpgroups, bool is_surveyed) const {
    const bool is_wide = std::max(step_.head_size(), step_.value_head_size()) > 2 * kPanelElements;
    return {{warpgroups * kGroupQueries, is_wide ? 64 : 128, is_surveyed}};
  }

  bool is_addressable(const plan::PlannedStep& planned) const {
    const auto& lines = step_.appends() ? planned.outputs : planned.operands;
    return is_tma_addressable(planned.operands[0], step_.dtype()) &&
           is_tma_addressable(lines[1], step_.dtype()) &&
           is_tma_addressable(lines[2], step_.dtype());
  }

  Dim heads_in_section(const AttentionTiling& tiling) const {
    if (!tiling.is_surveyed && !step_.attention().band) return 1;
    const Dim keys =
        step_.attention().band ? step_.query_shape()[2] : step_.operand(1).layout.shape[2];
    return max(floor_div(kSectionBytes, max(keys, 1) * key_and_value_bytes()), 1) *
           step_.gqa_group();
  }

  Recipe attend(const AttentionTiling& tiling, bool wide_index) const {
    const int64_t room =
        options_.architecture.shared_bytes_per_block - kSwizzleAlignmentBytes - kBarrierBytes;
    const int64_t query_bytes = tiling.queries * line_bytes(step_.head_size());
    const int64_t stage_bytes = tiling.keys * key_and_value_bytes();
    const int64_t query_stages = 2 * (query_bytes + stage_bytes) <= room ? 2 : 1;
    const int64_t stages =
        std::min<int64_t>(kMostStages, (room - query_stages * query_bytes) / stage_bytes);
    const Shape& shape = step_.query_shape();
    const Dim all_heads = shape[0] * shape[1];

    KernelSource source("attention_pipelined.cuh", wide_index);
    Struct problem(source, "Problem");
    add_tiling(problem, step_, tiling);
    problem.constant("kQueryStages", query_stages)
        .constant("kStages", stages)
        .size("all_heads", all_heads)
        .size("heads_in_section", min(heads_in_section(tiling), all_heads))
        .member(wgmma_method("score", {.dtype = step_.dtype(), .columns = tiling.keys}))
        .member(wgmma_method("weigh", {.dtype = step_.dtype(),
                                       .columns = round_up(step_.value_head_size(), kMmaElements),
                                       .a_in_registers = true,
                                       .b_is_transposed = true}));
    std::vector<std::string> arguments = step_.define_arguments(source, problem);
    arguments.push_back(define_batched_map(source, "QueryMap", step_.operand(0), tiling.queries));
    arguments.push_back(define_batched_map(source, "KeyMap", step_.operand(1), tiling.keys));
    arguments.push_back(define_batched_map(source, "ValueMap", step_.operand(2), tiling.keys));
    const int64_t shared_bytes =
        kSwizzleAlignmentBytes + query_stages * query_bytes + stages * stage_bytes + kBarrierBytes;
    return std::move(source).finish(
        "pipelined_attention", arguments,
        {.blocks = min(all_heads * ceil_div(shape[2], tiling.queries),
                       options_.architecture.multiprocessors),
         .threads = (tiling.queries / kGroupQueries + 1) * kWarpgroupThreads,
         .shared_bytes = static_cast<int>(shared_bytes)});
  }

  AttentionStep step_;
  GeneratorOptions options_;
  std::unique_ptr<Generator> general_;
};

}  // namespace

std::unique_ptr<Generator> with_pipelined_attention(const ir::Step& step,
                                                    const GeneratorOptions& options,
                                                    std::unique_ptr<Generator> general) {
  const AttentionStep parts(step);
  const auto is_readable = [&](int k) {
    return parts.operand(k).dtype() == parts.dtype() && may_suit_tma(parts.operand(k).layout);
  };
  const bool suits = options.architecture.compute_capability == kHopper && is_half(parts.dtype()) &&
                     !parts.is_packed() && is_readable(0) && is_readable(1) && is_readable(2);
  if (!suits) return general;
  return std::make_unique<PipelinedGenerator>(step, options, std::move(general));
}

}  // namespace headrace::cuda
