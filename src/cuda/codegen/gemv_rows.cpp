#include "cuda/codegen/gemv_rows.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/memory.h"
#include "cuda/codegen/formula_source.h"
#include "cuda/codegen/generator.h"
#include "cuda/codegen/rows.h"
#include "ir/simplify.h"

namespace headrace::cuda {
namespace {

// Every block repeats the norm, so these bound that work, and its shared memory.
constexpr int64_t kMostRows = 2;
constexpr int64_t kMostColumns = 1 << 15;
constexpr int64_t kMostBytes = 16 << 10;

bool has_only_gains(const ir::Step& norm) {
  return std::ranges::all_of(norm.epilogue.instructions, [&](const ir::Instruction& instruction) {
    if (instruction.operand < 0) return true;
    const ir::Operand& operand = norm.operands[instruction.operand];
    const auto by_row = std::span(operand.layout.strides).first(norm.epilogue.shape.size() - 1);
    return instruction.kind == ir::Instruction::Kind::load &&
           view_base(operand.value).is_constant() &&
           std::ranges::all_of(by_row, [](const Dim& stride) { return stride.is(0); });
  });
}

std::string define_stored_rows(KernelSource& source, const ir::Step& step) {
  const ir::Operand& input = step.operands[0];
  const std::string matrix = Struct(source, "Matrix")
                                 .type("T", type_name(input.dtype()))
                                 .size("rows", step.core.dim(0))
                                 .size("row_stride", input.layout.strides[0])
                                 .pointer("input", memory_of(input), input.dtype())
                                 .define();
  return text("StoredRows<Matrix>{{{}}}", matrix);
}

std::string define_normalized_rows(KernelSource& source, const ir::Step& step, int rows,
                                   int threads) {
  const ir::Step& norm = *step.producers.front().step;
  const Dim& size = norm.prologue.shape.back();
  const int width = width_dividing(size, full_width(norm.output_dtype()));
  const auto held = static_cast<int>(ceil_div(size.sample(), int64_t{threads} * width));
  const std::string problem = norm_problem(source, "Norm", norm, threads, held)
                                  .type("Stored", type_name(norm.output_dtype()))
                                  .constant("kRows", rows)
                                  .constant("kSize", size.sample())
                                  .define();
  const std::string prologue = define_prologue(source, norm, width);
  return text("NormalizedRows<Norm, Prologue, Gains>{{{}, {}, {}}}", problem, prologue,
              define_formula(source, "Gains", norm, norm.epilogue, width));
}

}  // namespace

bool gains_by_inlining_norm(const ir::Step& step, int64_t rows) {
  if (step.producers.empty()) return false;
  const ir::Step& norm = *step.producers.front().step;
  const Dim& size = norm.prologue.shape.back();
  return rows <= kMostRows && rows * step.core.dim(1).sample() <= kMostColumns &&
         size.is_constant() &&
         rows * size.sample() * static_cast<int64_t>(size_of(norm.output_dtype())) <= kMostBytes &&
         accumulation_type(norm.core.dtype()) == DType::f32 && has_only_gains(norm);
}

std::string define_gemv_rows(KernelSource& source, const ir::Step& step, const Gemv& gemv,
                             int threads) {
  return gemv.inlines_norm ? define_normalized_rows(source, step, gemv.rows, threads)
                           : define_stored_rows(source, step);
}

}  // namespace headrace::cuda
