#include "cuda/codegen/block_weights.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/memory.h"
#include "cuda/codegen/gemv.h"
#include "gpu/formula_source.h"
#include "ir/quantized.h"
#include "ir/simplify.h"

namespace headrace::cuda {
namespace {

constexpr int64_t kQuad = 4;

int codes_per_word(const ir::Step& step) { return 32 / step.core.as<ir::BlockMatMul>()->bits; }

MemoryRef by_quads(const ir::Value& lines, int64_t word) {
  return {.kind = MemoryRef::Kind::constant, .constant = interleaved(lines, kQuad, word)};
}

class FewRowsOfBlocks final : public FewRowsGenerator {
 public:
  FewRowsOfBlocks(const ir::Step& step, std::unique_ptr<Generator> tiled)
      : FewRowsGenerator(kMostRows, std::move(tiled)), step_(step) {}

 private:
  Recipe generate_for(int rows, bool wide_index) const override {
    const ir::Operand& x = step_.operands[0];
    const int64_t depth = x.layout.shape[1].sample(), columns = step_.core.dim(1).sample();
    const auto words = static_cast<uint64_t>(depth / codes_per_word(step_));
    const auto threads =
        static_cast<int>(std::clamp<uint64_t>(std::bit_ceil(ceil_div(words, 4)), 64, 512));
    KernelSource source("matmul_blocks.cuh", wide_index);
    const std::vector arguments{Struct(source, "Problem")
                                    .constant("kThreads", threads)
                                    .constant("kRows", rows)
                                    .constant("kColumns", columns)
                                    .constant("kDepth", depth)
                                    .size("rows", step_.core.dim(0))
                                    .size("row_stride", x.layout.strides[0])
                                    .pointer("input", memory_of(x), x.dtype())
                                    .define(),
                                define_block_weights(source, step_),
                                define_epilogue(source, step_, 1)};
    return std::move(source).finish("few_rows_block_product", arguments,
                                    {ceil_div(columns, kQuad), threads});
  }

  const ir::Step& step_;
};

}  // namespace

std::string define_block_weights(KernelSource& source, const ir::Step& step) {
  const ir::BlockMatMul& format = *step.core.as<ir::BlockMatMul>();
  const ir::Value &scales = step.core.input(2), &zero_points = step.core.input(3);
  const std::optional<double> zero_point = uniform_number(zero_points);
  Struct stored(source, "Stored");
  stored.type("T", type_name(step.core.dtype()))
      .type("Scale", type_name(scales.dtype()))
      .constant("kBits", format.bits)
      .constant("kBlock", format.block)
      .constant("kBlocks", scales.dim(1).sample())
      .flag("kOneZeroPoint", zero_point.has_value())
      .member(text("static __forceinline__ f32 zero_point() {{ return {}; }}",
                   literal(DType::f32, zero_point.value_or(0), 0)))
      .pointer("codes", by_quads(step.core.input(1), sizeof(uint32_t)), DType::u32)
      .pointer("scales", by_quads(scales, 1), scales.dtype());
  if (!zero_point) stored.pointer("zero_points", by_quads(zero_points, 1), scales.dtype());
  return text("BlockWeights<Stored>{{{}}}", stored.define());
}

Recipe unpacking(const ir::Step& step, int64_t lines, int64_t pitch, bool wide_index) {
  const DType dtype = step.core.dtype();
  const int64_t words = ceil_div(step.core.input(0).dim(1).sample(), codes_per_word(step));
  const int64_t quads = ceil_div(step.core.dim(1).sample(), kQuad);
  KernelSource source("matmul_blocks.cuh", wide_index);
  const std::vector arguments{Struct(source, "Problem")
                                  .constant("kWords", words)
                                  .constant("kQuads", quads)
                                  .constant("kPitch", pitch)
                                  .pointer("lines", {.kind = MemoryRef::Kind::workspace}, dtype)
                                  .define(),
                              define_block_weights(source, step)};
  Recipe recipe = std::move(source).finish("unpack_weights", arguments,
                                           {ceil_div(words * quads, kBlockThreads), kBlockThreads});
  recipe.workspace_bytes = lines * pitch * static_cast<int64_t>(size_of(dtype));
  return recipe;
}

std::unique_ptr<Generator> with_few_rows_of_blocks(const ir::Step& step,
                                                   std::unique_ptr<Generator> tiled) {
  const ir::Layout& x = step.operands[0].layout;
  if (!x.shape[1].is_constant() || x.shape[1].is(0) || !is_vectorisable(x, codes_per_word(step))) {
    return tiled;
  }
  return std::make_unique<FewRowsOfBlocks>(step, std::move(tiled));
}

}  // namespace headrace::cuda
