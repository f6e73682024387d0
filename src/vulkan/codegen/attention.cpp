// Every variant is right for any sizes.
#include "vulkan/codegen/families.h"

namespace headrace::vulkan {
namespace {

using namespace gpu;

struct AttentionTile {
  int rows;
  int splits = 1;  ///< Of the keys, where the rows alone do not fill the GPU.
  bool is_cooperative = false;

  std::string name() const {
    return text("{}{}/splits{}", is_cooperative ? "cooperative" : "plain", rows, splits);
  }
  bool operator==(const AttentionTile&) const = default;
};

class AttentionGenerator final : public StepGenerator {
 public:
  AttentionGenerator(const ir::Step& step, const GeneratorOptions& options)
      : StepGenerator(step, options),
        attention_(*step.core.as<ir::Attention>()),
        fragment_(dtype() == DType::f16 &&
                          std::max(head_size(), value_size()) <= kWidestCooperativeHead
                      ? fragment_shape(features())
                      : std::nullopt) {}

  Variant default_variant() const override { return AttentionTile{1}; }

  Variant choose_variant(const plan::PlannedStep& planned) const override {
    constexpr int64_t kFewestKeysInSplit = 128;
    constexpr int kMostSplits = 16, kStep = 4;
    const std::vector<int64_t>& queries = planned.operands[0].shape;
    const int64_t rows = queries[2] * group();
    AttentionTile tile =
        fragment_ && !features().is_software && rows > 1 ? cooperative_tile() : plain_tile(rows);
    const int64_t blocks = queries[0] * queries[1] / group() * ceil_div(rows, tile.rows);
    while (tile.splits < kMostSplits && 2 * blocks * tile.splits <= features().compute_units &&
           planned.operands[1].shape[2] >= int64_t{tile.splits} * kStep * kFewestKeysInSplit)
      tile.splits *= kStep;
    return tile;
  }

  std::vector<Variant> candidates(const plan::PlannedStep& planned) const override {
    std::vector<Variant> variants{choose_variant(planned), AttentionTile{1, 4},
                                  plain_tile(INT32_MAX)};
    if (fragment_)
      variants.insert(variants.end(),
                      {cooperative_tile(), AttentionTile{cooperative_tile().rows, 4, true}});
    return variants;
  }

  bool is_right_for(const Variant& /*variant*/,
                    const plan::PlannedStep& /*planned*/) const override {
    return true;
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    const auto tile = variant.get<AttentionTile>();
    Shader shader = new_shader(wide_index);
    Launch launch = define_rows(shader, tile);
    launch.blocks = launch.blocks * tile.splits;
    std::vector recipes{tile.is_cooperative ? cooperative(shader, tile, launch)
                                            : plain(shader, tile, launch)};
    if (tile.splits == 1) return recipes;
    Shader merging = new_shader(wide_index);
    launch = define_rows(merging, tile);
    recipes.push_back(
        merging.constant("TILE_KEYS", 1).finish("attention_rows.glsl", "merge_splits", launch));
    return recipes;
  }

 private:
  /// Beyond this, a subgroup's queries and sums outgrow its registers.
  static constexpr int kWidestCooperativeHead = 128;
  static constexpr int kSubgroups = 4;

  int head_size() const { return static_cast<int>(operand(0).layout.shape[3].sample()); }
  int value_size() const { return static_cast<int>(step().core.dim(3).sample()); }

  /// The query heads that share a key head.
  int64_t group() const {
    const int64_t key_heads = operand(1).layout.shape[1].sample();
    return key_heads > 0 ? std::max<int64_t>(operand(0).layout.shape[1].sample() / key_heads, 1)
                         : 1;
  }

  AttentionTile cooperative_tile() const { return {kSubgroups * fragment_.value().m, 1, true}; }

  AttentionTile plain_tile(int64_t rows) const {
    constexpr int kMostSums = 64, kFewRows = 4;
    return {rows == 1 ? 1 : rows <= kFewRows ? kFewRows : kMostSums / chunk_elements(dtype())};
  }

  Recipe plain(Shader& shader, const AttentionTile& tile, Launch launch) const {
    constexpr int kThreads = 128, kFewestColumnThreads = 8;
    const int value_chunks = ceil_div(value_size(), chunk_elements(dtype()));
    launch.threads = kThreads;
    return shader.teams(kThreads / tile.rows)
        .macro("element_in", type_name(dtype()) + "_in")
        .constant("TILE_KEYS", kThreads)
        .constant("COLUMN_THREADS", power_of_two_for(value_chunks, kFewestColumnThreads, kThreads))
        .finish("attention_plain.glsl", "plain_attention", launch);
  }

  Recipe cooperative(Shader& shader, const AttentionTile& tile, Launch launch) const {
    constexpr int kManyKeys = 64, kFewKeys = 32, kWidestHeadForManyKeys = 64;
    const MatrixShape& shape = fragment_.value();
    const int line = std::max(round_up(head_size(), shape.k), round_up(value_size(), shape.n));
    launch.threads = tile.rows / shape.m * subgroup_size(features());
    return shader.fragments(shape)
        .constant("TILE_KEYS", line <= kWidestHeadForManyKeys ? kManyKeys : kFewKeys)
        .constant("LINE_CHUNKS", line / chunk_elements(dtype()))
        .finish("attention_cooperative.glsl", "cooperative_attention", launch);
  }

  /// As kernels/attention_rows.glsl takes them. Returns a launch with a block for each tile of
  /// rows.
  Launch define_rows(Shader& shader, const AttentionTile& tile) const {
    constexpr int kSoftmaxNumbers = 4;
    const Shape& queries = operand(0).layout.shape;
    const Dim& key_heads = operand(1).layout.shape[1];
    const bool is_packed = attention_.longest_sequence.has_value();
    const Dim longest = attention_.longest_sequence.value_or(queries[2]);
    const int width = width_dividing(value_size(), chunk_elements(DType::f32));
    define_lines(shader, "QUERY", "query", 0);
    define_lines(shader, "KEY", "key", 1);
    define_lines(shader, "VALUE", "value", 2);
    define_logits(shader);
    if (is_packed || attention_.band)
      shader.reader("read_start", operand(attention_.starts_operand()));
    if (attention_.band) shader.reader("read_length", operand(attention_.lengths_operand()));
    if (tile.splits > 1) {
      shader.reader("read_partial", workspace_at(), DType::f32)
          .writer("write_partial", workspace_at(), DType::f32)
          .vector_reader("read_partial_sums", workspace_at(), DType::f32, width)
          .vector_writer("write_partial_sums", workspace_at(), DType::f32, width);
    }
    const auto band = attention_.band.value_or(ir::Attention::Band{});
    shader.chunks(dtype())
        .flag("PACKED", is_packed)
        .flag("BAND", attention_.band.has_value())
        .constant("KEYS_BEFORE", band.before.value_or(-1))
        .constant("KEYS_AFTER", band.after.value_or(-1))
        .constant("HEAD_SIZE", head_size())
        .constant("VALUE_SIZE", value_size())
        .constant("WIDTH", width)
        .constant("GROUP", group())
        .constant("TILE_ROWS", tile.rows)
        .constant("SPLITS", tile.splits)
        .extent("KEY_HEADS", key_heads)
        .extent("QUERIES", queries[2])
        .extent("LONGEST", longest)
        .extent("KEYS", operand(1).layout.shape[2])
        .reader("read_value", operand(2))
        .vector_writer("write_output", output_memory(step()), dtype(), width);
    const Dim sequences =
        is_packed ? operand(attention_.starts_operand()).layout.shape[0] - 1 : queries[0];
    Launch launch{sequences * key_heads * ceil_div(longest * group(), tile.rows)};
    if (tile.splits > 1) {
      launch.workspace_bytes = queries[0] * queries[1] * queries[2] * tile.splits *
                               (value_size() + kSoftmaxNumbers) * int64_t{sizeof(float)};
    }
    return launch;
  }

  void define_lines(Shader& shader, const std::string& upper, const std::string& lower,
                    int k) const {
    const int piece = piece_of(operand(k).layout, dtype());
    shader.address(upper + "_DATA", memory_of(operand(k)))
        .constant(upper + "_PIECE", piece)
        .macro(text("load_{}_piece", lower), text("load{}", piece * size_of(dtype())))
        .line_function(lower + "_line", operand(k).layout);
  }

  void define_logits(Shader& shader) const {
    using ZeroRows = ir::Attention::ZeroRows;
    const auto define_term = [&](const std::string& upper, const std::string& lower, int k) {
      shader.reader("read_" + lower, operand(k))
          .line_function(lower + "_line", operand(k).layout)
          .extent(upper + "_KEY_STRIDE", operand(k).layout.strides[3]);
    };
    if (attention_.has_bias) define_term("BIAS", "bias", ir::Attention::kBiasOperand);
    if (attention_.has_fill) define_term("FILL", "fill", attention_.fill_operand());
    if (attention_.has_sinks) shader.reader("read_sink", operand(attention_.sinks_operand()));
    if (const auto& causal = attention_.causal) {
      shader.extent("CAUSAL_OFFSET", causal->offset)
          .real("CAUSAL_FILL", causal->fill)
          .flag("ADDS_CAUSAL_FILL", causal->adds);
    }
    // Products of float16 cannot overflow their float32 sums, so they may be scaled late.
    const bool can_overflow = dtype() != DType::f16;
    shader.flag("CAN_OVERFLOW", can_overflow)
        .real("QUERY_SCALE", can_overflow ? attention_.query_scale : 1)
        .real("SCALE", attention_.scale * (can_overflow ? 1 : attention_.query_scale))
        .real("SOFTCAP", attention_.softcap)
        .flag("SOFT_CAPS", attention_.softcap != 0)
        .flag("HAS_BIAS", attention_.has_bias)
        .flag("HAS_FILL", attention_.has_fill)
        .flag("HAS_SINKS", attention_.has_sinks)
        .flag("CAUSAL", attention_.causal.has_value())
        .flag("ZEROES_UNDEFINED", attention_.zero_rows == ZeroRows::undefined)
        .flag("ZEROES_MASKED", attention_.zero_rows == ZeroRows::masked);
  }

  const ir::Attention& attention_;
  std::optional<MatrixShape> fragment_;
};

}  // namespace

std::unique_ptr<Generator> attention_generator(const ir::Step& step,
                                               const GeneratorOptions& options) {
  return std::make_unique<AttentionGenerator>(step, options);
}

}  // namespace headrace::vulkan
