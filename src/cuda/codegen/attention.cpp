#include <algorithm>
#include <bit>
#include <utility>

#include "base/dtype.h"
#include "base/memory.h"
#include "cuda/codegen/generator.h"
#include "cuda/codegen/wgmma_source.h"
#include "gpu/formula_source.h"

namespace headrace::cuda {
namespace {

enum Variant : uint8_t {
  kPlain,
  kTall,  ///< Twice the queries for each warp, and so for each read of the keys.
  kFewQueries,
  kWarpgroup,
  kSharedKeys,  ///< As `kFewQueries`, with a cluster of blocks for each.
};

constexpr int kCluster = 8;

struct Tiling {
  bool by_warpgroups;
  int queries;
  int keys;
  int stages;
};

class AttentionGenerator final : public Generator {
 public:
  AttentionGenerator(const ir::Step& step, const GeneratorOptions& options)
      : step_(step),
        options_(options),
        dtype_(step.core.dtype()),
        depth_(step.operands[0].layout.shape[3].sample()),
        value_depth_(step.core.dim(3).sample()),
        suits_few_queries_(suits_few_queries()) {}

  int choose_variant(const plan::PlannedStep& planned) const override {
    const auto& shape = planned.operands[0].shape;
    const int64_t sequences = is_packed() ? planned.operands[4].shape[0] - 1 : shape[0];
    const int64_t queries = ceil_div(shape[0] * shape[2], std::max<int64_t>(sequences, 1));
    const int64_t heads = sequences * shape[1];
    // Float32 stays with few queries for longer, as it is not rounded there.
    if (suits_few_queries_ && queries <= (is_half(dtype_) ? 2 : 8))
      return repays_cluster(planned) ? kSharedKeys : kFewQueries;
    const bool fills_gpu =
        heads * ceil_div(queries, 128) >= int64_t{2} * options_.architecture.multiprocessors;
    const bool wastes_little = round_up(queries, 128) * 8 <= round_up(queries, 64) * 9;
    if (!fills_gpu) return kPlain;
    if (suits_warpgroups()) return kWarpgroup;
    return wastes_little && has_small_heads() ? kTall : kPlain;
  }

  std::vector<int> candidates(const plan::PlannedStep& /*planned*/) const override {
    std::vector<int> variants{kPlain};
    if (has_small_heads()) variants.push_back(kTall);
    if (suits_few_queries_) variants.push_back(kFewQueries);
    if (suits_few_queries_ && has_clusters()) variants.push_back(kSharedKeys);
    if (suits_warpgroups()) variants.push_back(kWarpgroup);

    return variants;
  }

  std::vector<Recipe> generate(int variant, bool wide_index) const override {
    if (variant == kFewQueries) return {few_queries(1, wide_index)};
    if (variant == kSharedKeys) return {few_queries(kCluster, wide_index)};
    return {tiled(tiling_of(variant), wide_index)};
  }

 private:
  int chunk() const { return full_width(dtype_); }
  const Shape& query_shape() const { return step_.operands[0].layout.shape; }

  const ir::Attention& attention() const { return *step_.core.as<ir::Attention>(); }
  bool is_packed() const { return attention().longest_sequence.has_value(); }
  Dim longest() const { return attention().longest_sequence.value_or(query_shape()[2]); }

  bool has_clusters() const { return options_.architecture.compute_capability == 90; }
  /// The elements that a lane reads of each key.
  int key_chunk() const { return full_width(step_.operands[1].dtype()); }

  int64_t line_bytes() const {
    return (round_up(depth_, 16) + round_up(value_depth_, 16)) *
           static_cast<int64_t>(size_of(dtype_));
  }

  /// Whether there are registers for twice the queries.
  bool has_small_heads() const {
    return line_bytes() <= 256 && uses_tensor_cores(dtype_, options_);
  }

  bool suits_few_queries() const {
    const auto is_aligned = [&](const ir::Operand& operand) {
      return is_vectorisable(operand.layout, key_chunk());
    };
    return !is_packed() && std::max(depth_, value_depth_) <= int64_t{32} * key_chunk() &&
           std::ranges::all_of(std::span(step_.operands).first(3), is_aligned);
  }

  // A cluster costs the time in which one multiprocessor reads about 100 kB.
  bool repays_cluster(const plan::PlannedStep& planned) const {
    const int64_t queries = count_elements(planned.core_shape) / value_depth_;
    const int64_t bytes = planned.operands[1].shape[2] * (depth_ + value_depth_) * 16 / key_chunk();
    return has_clusters() && bytes >= 100'000 &&
           queries * kCluster <= int64_t{2} * options_.architecture.multiprocessors;
  }

  bool suits_warpgroups() const {
    return options_.architecture.compute_capability == 90 && is_half(dtype_) && depth_ <= 128 &&
           (value_depth_ <= 64 || round_up(value_depth_, 16) == 128);
  }

  int shared_bytes(const Tiling& tiling) const {
    constexpr int kPadding = 2 * 16, kMask = 4, kAlignment = 1024;
    const int64_t keys = int64_t{tiling.stages} * tiling.keys;
    if (!tiling.by_warpgroups) return static_cast<int>(keys * (line_bytes() + kPadding + kMask));
    const int64_t key_bytes = 2 * round_up(depth_, 64),
                  value_bytes = 2 * round_up(value_depth_, 64);
    return static_cast<int>(keys * (key_bytes + value_bytes + kMask) + tiling.queries * key_bytes +
                            kAlignment);
  }

  Tiling tiling_of(int variant) const {
    const int budget = std::min(options_.architecture.shared_bytes_per_block, 100 << 10);
    Tiling tiling{.by_warpgroups = variant == kWarpgroup,
                  .queries = variant == kTall ? 128 : 64,
                  .keys = uses_tensor_cores(dtype_, options_) ? 64 : 16,
                  .stages = 2};
    while (shared_bytes(tiling) > budget && tiling.keys > 16) tiling.keys /= 2;
    if (shared_bytes(tiling) > budget) tiling.stages = 1;
    return tiling;
  }

  Recipe few_queries(int split, bool wide_index) const {
    const int threads = split == 1 ? 512 : 128;
    const auto chunks = static_cast<uint64_t>(std::max(depth_, value_depth_) / key_chunk());
    KernelSource source("attention_decode.cuh", wide_index);
    Struct problem(source, "Problem");
    problem.constant("kThreads", threads)
        .constant("kSplit", split)
        .constant("kChunk", key_chunk())
        .constant("kTeam", static_cast<int64_t>(std::bit_ceil(chunks)));
    const std::vector<std::string> arguments = define_arguments(source, problem);
    const Dim blocks = product(std::span(query_shape()).first(3)) * split;
    return std::move(source).finish(
        "few_queries_attention", arguments,
        {.blocks = blocks, .threads = threads, .cluster_blocks = split});
  }

  Recipe tiled(const Tiling& tiling, bool wide_index) const {
    KernelSource source(tiling.by_warpgroups ? "attention_hopper.cuh" : "attention.cuh",
                        wide_index);
    Struct problem(source, "Problem");
    problem
        .type("Products",
              tiling.by_warpgroups ? "WarpgroupProducts<Problem>" : "WarpProducts<Problem>")
        .type("Unit", product_unit(dtype_, options_))
        .constant("kTileQueries", tiling.queries)
        .constant("kTileKeys", tiling.keys)
        .constant("kStages", tiling.stages);
    if (tiling.by_warpgroups) {
      const int64_t panel = std::min<int64_t>(round_up(value_depth_, 16), 64);
      problem.member(warpgroup_method("score", {dtype_, tiling.keys}))
          .member(warpgroup_method("weigh", {dtype_, panel, true, true}));
    }
    const std::vector<std::string> arguments = define_arguments(source, problem);
    const Shape& shape = query_shape();
    const Dim sequences = is_packed() ? step_.operands[4].layout.shape[0] - 1 : shape[0];
    const Dim blocks = sequences * shape[1] * ceil_div(longest(), tiling.queries);
    const int resident = tiling.by_warpgroups && has_small_heads() ? 4 : 1;
    return std::move(source).finish("attention", arguments,
                                    {blocks, 128, shared_bytes(tiling), resident});
  }

  std::vector<std::string> define_arguments(KernelSource& source, Struct& problem) const {
    const ir::Attention& attention = this->attention();
    if (is_packed()) problem.pointer("starts", memory_of(step_.operands[4]), DType::i64);
    const bool has_bias = step_.core.inputs().size() > 3;
    problem.type("T", type_name(dtype_))
        .constant("kDepth", depth_)
        .constant("kValueDepth", value_depth_)
        .flag("kPacked", is_packed())
        .flag("kCausal", attention.causal_offset.has_value())
        .flag("kZeroUndefinedRows", attention.zero_undefined_rows)
        .member(
            text("static constexpr auto kBias = BiasKind::{};", has_bias ? bias_kind() : "none"))
        .size("heads", query_shape()[1])
        .size("queries", query_shape()[2])
        .size("longest", longest())
        .size("keys", step_.operands[1].layout.shape[2])
        .size("causal_offset", attention.causal_offset.value_or(0))
        .value("scale", literal(DType::f32, attention.scale, 0))
        .pointer("output", output_memory(step_), dtype_);
    return {problem.define(), define_operand(source, "Queries", 0),
            define_operand(source, "Keys", 1), define_operand(source, "Values", 2),
            has_bias ? define_operand(source, "Bias", 3) : "0"};
  }

  const char* bias_kind() const {
    const ir::Layout& layout = step_.operands[3].layout;
    return layout.strides[2].is(0) || layout.shape[2].is(1) ? "by_key" : "full";
  }

  std::string define_operand(KernelSource& source, const char* name, size_t index) const {
    const ir::Operand& operand = step_.operands[index];
    const Shape& strides = operand.layout.strides;
    const int64_t heads = operand.layout.shape[1].sample();
    return Struct(source, name)
        .constant("kSharers", heads > 0 ? query_shape()[1].sample() / heads : 1)
        .flag("kAligned", is_vectorisable(operand.layout, chunk()))
        .flag("kConverted", operand.dtype() != dtype_)
        .pointer("data", memory_of(operand), operand.dtype())
        .size("batch_stride", strides[0])
        .size("head_stride", strides[1])
        .size("line_stride", strides[2])
        .size("key_stride", strides[3])
        .define();
  }

  const ir::Step& step_;
  GeneratorOptions options_;
  DType dtype_;
  int64_t depth_;
  int64_t value_depth_;
  bool suits_few_queries_;
};

}  // namespace

std::unique_ptr<Generator> attention_generator(const ir::Step& step,
                                               const GeneratorOptions& options) {
  return std::make_unique<AttentionGenerator>(step, options);
}

}  // namespace headrace::cuda
