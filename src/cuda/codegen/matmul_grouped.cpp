// Rows that each choose their matrices.
#include "base/dtype.h"
#include "base/elements.h"
#include "cuda/codegen/generator.h"
#include "cuda/codegen/source.h"
#include "ir/build.h"
#include "ir/quantized.h"
#include "ir/simplify.h"

namespace headrace::cuda {
namespace {

// As in kernels/matmul_grouped.cuh.
constexpr int kTileColumns = 32;
constexpr int kTileThreads = 4 * kWarpThreads;

/// The weights along K that a lane takes at once.
constexpr int64_t kShortSpan = 8;
constexpr int64_t kLongSpan = 32;

class GroupedMatMulGenerator final : public Generator {
 public:
  GroupedMatMulGenerator(const ir::Step& step, const GeneratorOptions& options)
      : step_(step),
        format_(step.core.as<ir::GroupedMatMul>()->format),
        dtype_(step.core.dtype()),
        unit_(mma_unit(dtype_, options)),
        span_(format_ && format_->block % kLongSpan == 0 && is_half(dtype_) &&
                      uses_tensor_cores(dtype_, options)
                  ? kLongSpan
                  : kShortSpan) {}

  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const override {
    const ir::Operand& x = step_.operands[0];
    const Dim rows = step_.core.dim(0) * step_.core.dim(1);
    const int64_t k_size = x.layout.shape[2].sample();
    const int64_t matrices = step_.core.input(2).dim(0).sample();
    const int64_t columns = step_.core.dim(2).sample();
    KernelSource source("matmul_grouped.cuh", wide_index);
    Struct problem(source, "Problem");
    problem.type("Element", type_name(dtype_))
        .type("Unit", unit_)
        .constant("kMatrices", matrices)
        .constant("kColumns", columns)
        .constant("kSize", k_size)
        .constant("kSpan", span_)
        .flag("kLoadsSpans", k_size % span_ == 0 && divides(kShortSpan, x.layout.offset))
        .flag("kIsQuantized", format_.has_value())
        .size("rows", rows)
        .size("copies", x.layout.shape[1].is(1) ? step_.core.dim(1) : 1)
        .pointer("inputs", memory_of(x), dtype_)
        .pointer("choices", memory_of(step_.operands[1]), DType::i64)
        .pointer("output", output_memory(step_), dtype_);
    if (format_) {
      add_quantized_weights(source, problem);
    } else {
      const ir::Value weights = ir::padded_to_multiple(step_.core.input(2), 2, span_);
      problem.constant("kPaddedK", weights.dim(2).sample())
          .pointer("weights", uploaded(weights), dtype_);
    }
    const std::string argument = problem.define();
    const Dim blocks = min(rows, Dim(matrices)) * ceil_div(columns, kTileColumns);
    return {std::move(source).finish("grouped_matmul", {argument}, {blocks, kTileThreads})};
  }

 private:
  void add_quantized_weights(KernelSource& source, Struct& problem) const {
    const ir::Value& scales = step_.core.input(3);
    const ir::Value& zero_points = step_.core.input(4);
    problem.constant("kBits", format_->bits)
        .constant("kBlock", format_->block)
        .constant("kPaddedK", scales.dim(2).sample() * format_->block)
        .flag("kIsHighFirst", format_->is_high_first)
        .flag("kHasLevels", !format_->levels.empty())
        .pointer("weights", uploaded(step_.core.input(2)), DType::u8)
        .pointer("scales", uploaded(scales), scales.dtype());
    if (!format_->levels.empty())
      problem.pointer("levels", uploaded(ir::levels_of(*format_)), DType::f32);
    const std::optional<double> uniform = uniform_number(zero_points);
    const std::string zero_point =
        uniform ? literal(DType::f32, *uniform, 0)
                : text("widen({}[block])",
                       source.pointer(uploaded(zero_points), type_name(zero_points.dtype())));
    problem.member(
        text("__forceinline__ f32 zero_point(i64 block) const {{ return {}; }}", zero_point));
  }

  const ir::Step& step_;
  const std::optional<ir::BlockMatMul>& format_;
  DType dtype_;
  std::string unit_;
  int64_t span_;
};

}  // namespace

std::unique_ptr<Generator> grouped_matmul_generator(const ir::Step& step,
                                                    const GeneratorOptions& options) {
  return std::make_unique<GroupedMatMulGenerator>(step, options);
}

}  // namespace headrace::cuda
