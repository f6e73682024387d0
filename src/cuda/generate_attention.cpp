#include <utility>

#include "base/memory.h"
#include "cuda/generator.h"
#include "cuda/source.h"

namespace headrace::cuda {
namespace {

class AttentionGenerator final : public Generator {
 public:
  AttentionGenerator(const ir::Step& step, const GeneratorOptions& options)
      : step_(step),
        options_(options),
        dtype_(step.core.dtype()),
        depth_(step.operands[0].layout.shape[3].sample()),
        value_depth_(step.core.dim(3).sample()) {}

  int choose_variant(const plan::PlannedStep& planned) const override {
    const auto& shape = planned.operands[0].shape;
    const int64_t queries = shape[2], heads = shape[0] * shape[1];
    const int64_t multiprocessors = options_.architecture.multiprocessors;
    if (heads * ceil_div(queries, 64) <= multiprocessors) return kDeepPipeline;
    const bool fills_gpu = heads * ceil_div(queries, 128) >= 2 * multiprocessors;
    const bool wastes_little = round_up(queries, 128) * 8 <= round_up(queries, 64) * 9;
    return has_registers_for_tall_tiles() && fills_gpu && wastes_little ? kTall : kPlain;
  }

  std::vector<int> candidates(const plan::PlannedStep& /*planned*/) const override {
    if (has_registers_for_tall_tiles()) return {kPlain, kDeepPipeline, kTall};
    return {kPlain, kDeepPipeline};
  }

  std::vector<Recipe> generate(int variant, bool wide_index) const override {
    const ir::Attention& attention = *step_.core.as<ir::Attention>();
    const Shape& shape = step_.operands[0].layout.shape;
    const Tiling tiling = tiling_of(variant);
    const bool has_bias = step_.core.inputs().size() > 3;

    KernelSource source("attention.cuh", wide_index);
    std::vector arguments{Struct(source, "Problem")
                              .type("T", type_name(dtype_))
                              .type("Unit", product_unit(dtype_, options_))
                              .constant("kDepth", depth_)
                              .constant("kValueDepth", value_depth_)
                              .constant("kTileQueries", tiling.queries)
                              .constant("kTileKeys", tiling.keys)
                              .constant("kStages", tiling.stages)
                              .flag("kCausal", attention.causal_offset.has_value())
                              .flag("kZeroUndefinedRows", attention.zero_undefined_rows)
                              .member(text("static constexpr auto kBias = BiasKind::{};",
                                           has_bias ? bias_kind() : "none"))
                              .size("heads", shape[1])
                              .size("queries", shape[2])
                              .size("keys", step_.operands[1].layout.shape[2])
                              .size("causal_offset", attention.causal_offset.value_or(0))
                              .value("scale", literal(DType::f32, attention.scale, 0))
                              .pointer("output", output_place(step_), dtype_)
                              .define()};
    for (const char* name : {"Queries", "Keys", "Values"}) {
      arguments.push_back(define_operand(source, name, step_.operands[arguments.size() - 1]));
    }
    arguments.push_back(has_bias ? define_operand(source, "Bias", step_.operands[3]) : "0");
    const Dim blocks = shape[0] * shape[1] * ceil_div(shape[2], tiling.queries);
    return {std::move(source).finish("attention", arguments, {blocks, 128, shared_bytes(tiling)})};
  }

 private:
  static constexpr int kPlain = 0;
  static constexpr int kDeepPipeline = 1;  ///< For so few blocks that latency is all that counts.
  static constexpr int kTall = 2;          ///< Twice the queries for each read of the keys.

  struct Tiling {
    int queries;
    int keys;
    int stages;
  };

  int64_t line_bytes() const {
    return (round_up(depth_, 16) + round_up(value_depth_, 16)) *
           static_cast<int64_t>(size_of(dtype_));
  }

  bool has_registers_for_tall_tiles() const {
    return line_bytes() <= 256 && uses_tensor_cores(dtype_, options_);
  }

  int shared_bytes(const Tiling& tiling) const {
    constexpr int kPaddingAndMask = 2 * 16 + 4;
    return tiling.stages * tiling.keys * static_cast<int>(line_bytes() + kPaddingAndMask);
  }

  Tiling tiling_of(int variant) const {
    const int budget = std::min(options_.architecture.shared_bytes_per_block, 100 << 10);
    Tiling tiling{variant == kTall ? 128 : 64, uses_tensor_cores(dtype_, options_) ? 64 : 16,
                  variant == kDeepPipeline ? 5 : 2};
    while (shared_bytes(tiling) > budget) {
      if (tiling.stages > 2 || tiling.keys == 16) {
        --tiling.stages;
      } else {
        tiling.keys /= 2;
      }
    }
    return tiling;
  }

  const char* bias_kind() const {
    const ir::Layout& layout = step_.operands[3].layout;
    return layout.strides[2].is(0) || layout.shape[2].is(1) ? "by_key" : "full";
  }

  std::string define_operand(KernelSource& source, const char* name,
                             const ir::Operand& operand) const {
    const Shape& strides = operand.layout.strides;
    return Struct(source, name)
        .flag("kAligned", is_vectorisable(operand.layout, static_cast<int>(16 / size_of(dtype_))))
        .pointer("data", place_of(operand), dtype_)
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
};

}  // namespace

std::unique_ptr<Generator> attention_generator(const ir::Step& step,
                                               const GeneratorOptions& options) {
  return std::make_unique<AttentionGenerator>(step, options);
}

}  // namespace headrace::cuda
