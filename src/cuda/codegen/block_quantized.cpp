#include "cuda/codegen/block_quantized.h"

#include <utility>

#include "base/memory.h"
#include "cuda/codegen/formula_source.h"
#include "cuda/codegen/gemv.h"
#include "ir/quantized.h"
#include "ir/simplify.h"

namespace headrace::cuda {
namespace {

/// The adjacent columns that are stored together.
constexpr int64_t kQuad = 4;
constexpr int kWordBits = 32;

/// A thread of the GEMV loads this many words of each column while the previous kernel still runs.
constexpr int kWordsPerThread = 4;
constexpr int kFewestGemvThreads = 64;
constexpr int kMostGemvThreads = 512;

int values_per_word(const ir::Step& step) {
  return kWordBits / step.core.as<ir::BlockMatMul>()->bits;
}

MemoryRef by_quads(const ir::Value& lines, int64_t word) {
  return {.kind = MemoryRef::Kind::constant, .constant = interleaved(lines, kQuad, word)};
}

class BlockQuantizedGemvGenerator final : public GemvGenerator {
 public:
  BlockQuantizedGemvGenerator(const ir::Step& step, std::unique_ptr<Generator> tiled)
      : GemvGenerator(step, kMostRows, std::move(tiled)) {}

 private:
  Recipe generate_gemv(Gemv gemv, bool wide_index) const override {
    const ir::Operand& x = step().operands[0];
    const int64_t size_k = x.layout.shape[1].sample();
    const int64_t columns = step().core.dim(1).sample();
    const int64_t words = size_k / values_per_word(step());
    const int threads =
        threads_sharing(words, kWordsPerThread, kFewestGemvThreads, kMostGemvThreads);
    KernelSource source("matmul_block_quantized.cuh", wide_index);
    const std::vector arguments{Struct(source, "Problem")
                                    .constant("kThreads", threads)
                                    .constant("kRows", gemv.rows)
                                    .constant("kColumns", columns)
                                    .constant("kSizeK", size_k)
                                    .size("rows", step().core.dim(0))
                                    .define(),
                                define_gemv_rows(source, step(), gemv, threads),
                                define_block_quantized_weights(source, step()),
                                define_epilogue(source, step(), least_width(step()))};
    return std::move(source).finish("block_quantized_gemv", arguments,
                                    {ceil_div(columns, kQuad), threads});
  }
};

}  // namespace

std::string define_block_quantized_weights(KernelSource& source, const ir::Step& step) {
  const ir::BlockMatMul& format = *step.core.as<ir::BlockMatMul>();
  const ir::Value& scales = step.core.input(2);
  const ir::Value& zero_points = step.core.input(3);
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
      .pointer("quantized", by_quads(step.core.input(1), sizeof(uint32_t)), DType::u32)
      .pointer("scales", by_quads(scales, 1), scales.dtype());
  if (!zero_point) stored.pointer("zero_points", by_quads(zero_points, 1), scales.dtype());
  return text("BlockQuantizedSource<Stored>{{{}}}", stored.define());
}

Recipe dequantize_weights(const ir::Step& step, int64_t lines, int64_t pitch, bool wide_index) {
  const DType dtype = step.core.dtype();
  const int64_t words = ceil_div(step.core.input(0).dim(1).sample(), values_per_word(step));
  const int64_t quads = ceil_div(step.core.dim(1).sample(), kQuad);
  KernelSource source("matmul_block_quantized.cuh", wide_index);
  const std::vector arguments{Struct(source, "Problem")
                                  .constant("kWords", words)
                                  .constant("kQuads", quads)
                                  .constant("kPitch", pitch)
                                  .pointer("lines", {.kind = MemoryRef::Kind::workspace}, dtype)
                                  .define(),
                              define_block_quantized_weights(source, step)};
  Recipe recipe = std::move(source).finish("dequantize_weights", arguments,
                                           {ceil_div(words * quads, kBlockThreads), kBlockThreads});
  recipe.workspace_bytes = lines * pitch * static_cast<int64_t>(size_of(dtype));
  return recipe;
}

std::unique_ptr<Generator> with_block_quantized_gemv(const ir::Step& step,
                                                     std::unique_ptr<Generator> tiled) {
  const ir::Layout& x = step.operands[0].layout;
  if (!x.shape[1].is_constant() || x.shape[1].is(0) || !is_vectorisable(x, values_per_word(step))) {
    return tiled;
  }
  return std::make_unique<BlockQuantizedGemvGenerator>(step, std::move(tiled));
}

}  // namespace headrace::cuda
