#include "cuda/codegen/attention_grouped.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/dtype.h"
#include "base/memory.h"
#include "cuda/codegen/attention_source.h"
#include "cuda/codegen/formula_source.h"

namespace headrace::cuda {
namespace {

struct GroupedDecode {
  int warps;
  int split_kv;
  bool in_cluster = false;  ///< If not, a second kernel merges the splits.

  std::string name() const {
    return text("grouped/warps{}/splitkv{}{}", warps, split_kv, in_cluster ? "/cluster" : "");
  }
  bool operator==(const GroupedDecode&) const = default;
};

constexpr int kChunkElements = 8;
constexpr int64_t kRowsPerBlock = 8;
/// Beyond these queries for each key head, the blocks would read its keys too often.
constexpr int64_t kMostRows = 32;
constexpr int64_t kMostQueries = 8;

constexpr int kFewWarps = 4;
constexpr int kManyWarps = 8;

constexpr int kLargestCluster = 8;
constexpr int kMostSplits = 32;
/// Of keys, by each warp: up to here, more splits would not repay a second kernel.
constexpr int64_t kMostPassesInCluster = 4;

constexpr int64_t kTileKeys = 16;
constexpr int kMostStages = 3;
/// So that two blocks fit a multiprocessor.
constexpr int kSharedBytesBudget = 112 << 10;

class GroupedDecodeGenerator final : public Generator {
 public:
  GroupedDecodeGenerator(const ir::Step& step, const GeneratorOptions& options,
                         std::unique_ptr<Generator> general)
      : step_(step), architecture_(options.architecture), general_(std::move(general)) {}

  Variant default_variant() const override { return general_->default_variant(); }

  Variant choose_variant(const plan::PlannedStep& planned) const override {
    const std::vector<int64_t>& shape = planned.operands[0].shape;
    const int64_t rows = shape[2] * step_.gqa_group();
    const bool has_few_rows = shape[2] == 1 || (shape[2] <= kMostQueries && rows <= kMostRows);
    if (count_elements(shape) == 0 || !has_few_rows) return general_->choose_variant(planned);

    const int64_t groups = shape[0] * shape[1] / step_.gqa_group() * ceil_div(rows, kRowsPerBlock);
    const int64_t multiprocessors = architecture_.multiprocessors;
    const int warps =
        groups > 2 * multiprocessors ? fitting_warps(kFewWarps) : fitting_warps(kManyWarps);
    const int64_t passes = ceil_div(keys_in_reach(planned), warps * kMostStages * kTileKeys);
    // Whatever the length, so that a growing cache seldom needs a new kernel.
    const auto splits = static_cast<int>(std::bit_floor(
        static_cast<uint64_t>(std::clamp<int64_t>(multiprocessors / groups, 1, kMostSplits))));
    if (passes <= 1 || splits == 1) return GroupedDecode{.warps = warps, .split_kv = 1};
    const bool suits_cluster =
        splits <= 2 * kLargestCluster || passes <= kMostPassesInCluster * kLargestCluster;
    if (is_hopper() && suits_cluster)
      return GroupedDecode{warps, std::min(splits, kLargestCluster), /*in_cluster=*/true};
    return GroupedDecode{.warps = warps, .split_kv = splits};
  }

  std::vector<Variant> candidates(const plan::PlannedStep& planned) const override {
    std::vector<Variant> variants = general_->candidates(planned);
    if (count_elements(planned.operands[0].shape) == 0) return variants;
    variants.emplace_back(GroupedDecode{.warps = fitting_warps(kFewWarps), .split_kv = 1});
    variants.emplace_back(
        GroupedDecode{.warps = fitting_warps(kFewWarps), .split_kv = kMostSplits});
    if (is_hopper())
      variants.emplace_back(GroupedDecode{fitting_warps(kManyWarps), kLargestCluster, true});
    return variants;
  }

  bool is_right_for(const Variant& variant, const plan::PlannedStep& planned) const override {
    return variant.as<GroupedDecode>() ? count_elements(planned.operands[0].shape) > 0
                                       : general_->is_right_for(variant, planned);
  }

  bool inlines_producers(const Variant& variant) const override {
    return variant.as<GroupedDecode>().has_value();
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    const auto form = variant.as<GroupedDecode>();
    if (!form) return general_->generate(variant, wide_index);
    if (form->split_kv == 1 || form->in_cluster) return {attend(*form, wide_index)};
    return {attend(*form, wide_index), merge(*form, wide_index)};
  }

 private:
  bool is_hopper() const { return architecture_.compute_capability == kHopper; }

  int64_t tile_bytes() const {
    const auto pitch = [](int64_t head_size) {
      return round_up(head_size, int64_t{16}) + kChunkElements;
    };
    return kTileKeys * (pitch(step_.head_size()) + pitch(step_.value_head_size())) *
           static_cast<int64_t>(size_of(step_.dtype()));
  }

  int64_t tiles_that_fit() const {
    return std::min(kSharedBytesBudget, architecture_.shared_bytes_per_block) / tile_bytes();
  }

  /// Each has room for two tiles.
  int fitting_warps(int wanted) const {
    return std::min(wanted,
                    static_cast<int>(std::bit_floor(static_cast<uint64_t>(tiles_that_fit() / 2))));
  }

  int64_t stages(const GroupedDecode& form) const {
    return std::min<int64_t>(kMostStages, tiles_that_fit() / form.warps);
  }

  int64_t keys_in_reach(const plan::PlannedStep& planned) const {
    const auto& band = step_.attention().band;
    const int64_t capacity = step_.capacity(planned);
    if (!band || !band->before || !band->after) return capacity;
    return std::min(capacity, *band->before + *band->after + kMostQueries);
  }

  Dim groups() const {
    const Shape& shape = step_.query_shape();
    return shape[0] * floor_div(shape[1], step_.gqa_group()) *
           ceil_div(shape[2] * step_.gqa_group(), kRowsPerBlock);
  }

  /// Of a `PartialRows`: each row has its padded sums, a maximum, a total and a flag.
  int64_t partial_bytes() const {
    return kRowsPerBlock * (step_.value_head_size() + 4 + 3) * int64_t{sizeof(float)};
  }

  Struct problem_of(KernelSource& source, const GroupedDecode& form) const {
    Struct problem(source, "Problem");
    problem.constant("kWarps", form.warps)
        .constant("kSplitKv", form.split_kv)
        .constant("kStages", stages(form))
        .constant("kGqaGroup", step_.gqa_group())

        .flag("kInCluster", form.in_cluster)
        .flag("kAppends", step_.appends())
        .pointer("partials", {.kind = MemoryRef::Kind::workspace}, DType::f32);
    return problem;
  }

  /// Of `lines`, as `Produced` in kernels/map.cuh takes it.
  std::string define_producer(KernelSource& source, const std::string& name,
                              const ir::Operand& lines) const {
    for (const auto& [index, producer] : step_.producers()) {
      if (producer->outputs.front().buffer != lines.buffer) continue;
      const Dim& columns = producer->epilogue.shape.back();
      const std::string buffer = Struct(source, name + "Buffer")
                                     .pointer("data", output_memory(*producer), lines.dtype())
                                     .size("columns", columns)
                                     .define();
      const std::string formula =
          define_epilogue(source, *producer, width_dividing(columns, kChunkElements), name);
      return text("Produced<{0}Buffer, {0}>{{{1}, {2}}}", name, buffer, formula);
    }
    return "NoProducer{}";
  }

  Recipe attend(const GroupedDecode& form, bool wide_index) const {
    KernelSource source("attention_grouped.cuh", wide_index);
    Struct problem = problem_of(source, form);
    std::vector<std::string> arguments = step_.define_arguments(source, problem, step_.appends());
    arguments.push_back(define_producer(source, "QueryProducer", step_.operand(0)));
    arguments.push_back(step_.appends()
                            ? define_producer(source, "KeyProducer", step_.caches().front().fresh)
                            : "NoProducer{}");

    const int cluster_blocks = form.in_cluster ? form.split_kv : 1;
    const int64_t shared_bytes = form.warps * stages(form) * tile_bytes() +
                                 (form.in_cluster ? form.split_kv * partial_bytes() : 0);
    return std::move(source).finish("grouped_attention", arguments,
                                    {.blocks = groups() * form.split_kv,
                                     .threads = form.warps * kWarpThreads,
                                     .shared_bytes = static_cast<int>(shared_bytes),
                                     .blocks_per_multiprocessor = 2,
                                     .cluster_blocks = cluster_blocks});
  }

  Recipe merge(const GroupedDecode& form, bool wide_index) const {
    KernelSource source("attention_grouped.cuh", wide_index);
    Struct problem = problem_of(source, form);
    const std::string argument = step_.define_problem(problem);
    Recipe recipe =
        std::move(source).finish("merge_splits", {argument}, {groups(), form.warps * kWarpThreads});
    recipe.workspace_bytes = groups() * form.split_kv * partial_bytes();
    return recipe;
  }

  AttentionStep step_;
  Architecture architecture_;
  std::unique_ptr<Generator> general_;
};

}  // namespace

std::unique_ptr<Generator> with_grouped_decode(const ir::Step& step,
                                               const GeneratorOptions& options,
                                               std::unique_ptr<Generator> general) {
  const AttentionStep parts(step);
  const auto has_whole_chunks = [](const AppendedCache& c) { return c.chunk() == kChunkElements; };
  const bool suits = is_half(parts.dtype()) && uses_tensor_cores(parts.dtype(), options) &&
                     (parts.gqa_group() > 1 || parts.attention().band) && !parts.is_packed() &&
                     parts.is_vectorisable(kChunkElements) &&
                     (!parts.appends() || std::ranges::all_of(parts.caches(), has_whole_chunks));
  if (!suits) return general;
  return std::make_unique<GroupedDecodeGenerator>(step, options, std::move(general));
}

}  // namespace headrace::cuda
