// Maps and concatenation.
#include <algorithm>
#include <utility>

#include "base/strided.h"
#include "cuda/codegen/generator.h"
#include "gpu/formula_source.h"

namespace headrace::cuda {
namespace {

class MapGenerator final : public Generator {
 public:
  explicit MapGenerator(const ir::Step& step) : step_(step) {}

  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const override {
    KernelSource source("map.cuh", wide_index);
    const Dim rows = row_count(step_.epilogue);
    const Dim columns = step_.epilogue.shape.back();
    const int width = width_dividing(columns, full_width(step_.output_dtype()));
    const std::string problem =
        Struct(source, "Problem").size("rows", rows).size("columns", columns).define();
    const std::string epilogue = define_epilogue(source, step_, width);
    const Dim blocks = ceil_div(rows * floor_div(columns, width), kBlockThreads);
    return {std::move(source).finish("map", {problem, epilogue}, {blocks, kBlockThreads})};
  }

 private:
  const ir::Step& step_;
};

class ConcatGenerator final : public Generator {
 public:
  explicit ConcatGenerator(const ir::Step& step) : step_(step) {}

  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const override {
    constexpr size_t kPartsPerKernel = 8;
    if (writes_short_whole_rows()) return {interleave(wide_index)};
    std::vector<Recipe> recipes;
    for (size_t first = 0; first < step_.operands.size(); first += kPartsPerKernel) {
      KernelSource source("concat.cuh", wide_index);
      std::vector<std::string> parts;
      Dim vectors = 0;
      for (size_t i = first; i < std::min(first + kPartsPerKernel, step_.operands.size()); ++i) {
        Struct part(source, text("Part{}", parts.size()));
        vectors = vectors + describe_part(part, i);
        parts.push_back(part.define());
      }
      recipes.push_back(std::move(source).finish(
          "concat", parts, {ceil_div(vectors, kBlockThreads), kBlockThreads}));
    }
    return recipes;
  }

 private:
  /// Whether the parts together are dense rows of one vector each.
  bool writes_short_whole_rows() const {
    const ir::Value& whole = step_.core;
    const Dim row_bytes = whole.dim(-1) * static_cast<int64_t>(size_of(whole.dtype()));
    const bool is_one_vector = row_bytes.is(kChunkBytes) || row_bytes.is(kChunkBytes / 2);
    if (whole.as<ir::Concat>()->axis != whole.rank() - 1 || !is_one_vector) return false;
    Dim columns = 0;
    for (const ir::Operand& part : step_.operands) {
      if (!part.layout.shape.back().is_constant()) return false;
      columns = columns + part.layout.shape.back();
    }
    const ir::Layout& first = step_.outputs.front().layout;
    const ir::Layout rows{whole.shape(), first.strides, first.offset};
    return same(columns, whole.dim(-1)) && is_dense(rows) &&
           is_vectorisable(rows, static_cast<int>(columns.sample()));
  }

  Recipe interleave(bool wide_index) const {
    const DType dtype = step_.core.dtype();
    const auto rows = std::span(step_.core.shape()).first(step_.core.rank() - 1);
    KernelSource source("concat.cuh", wide_index);
    std::vector arguments{Struct(source, "Problem")
                              .type("T", type_name(dtype))
                              .constant("kColumns", step_.core.dim(-1).sample())
                              .size("rows", product(rows))
                              .pointer("target", output_memory(step_), dtype)
                              .define()};
    for (const ir::Operand& part : step_.operands) {
      arguments.push_back(
          Struct(source, text("Part{}", arguments.size()))
              .constant("kColumns", part.layout.shape.back().sample())
              .pointer("source", memory_of(part), part.dtype())
              .offset("source_offset", rows, std::span(part.layout.strides).first(rows.size()))
              .size("column_stride", part.layout.strides.back())
              .define());
    }
    return std::move(source).finish("interleave", arguments,
                                    {ceil_div(product(rows), kBlockThreads), kBlockThreads});
  }

  /// Returns the number of vectors in the part.
  Dim describe_part(Struct& part, size_t index) const {
    const ir::Operand& operand = step_.operands[index];
    const DType dtype = step_.core.dtype();
    ir::Layout from = operand.layout, to = step_.outputs[index].layout;
    int width = full_width(dtype);
    while (!is_vectorisable(from, width) || !is_vectorisable(to, width)) width /= 2;
    to.shape.back() = floor_div(to.shape.back(), width);
    from.strides.back() = from.strides.back() * width;
    to.strides.back() = width;
    part.type("T", type_name(dtype))
        .constant("kWidth", width)
        .size("vectors", product(to.shape))
        .pointer("source", memory_of(operand), operand.dtype())
        .pointer("target", output_memory(step_, index), dtype)
        .offset("source_offset", to.shape, from.strides)
        .offset("target_offset", to.shape, to.strides);
    return product(to.shape);
  }

  const ir::Step& step_;
};

}  // namespace

std::unique_ptr<Generator> map_generator(const ir::Step& step) {
  return std::make_unique<MapGenerator>(step);
}

std::unique_ptr<Generator> concat_generator(const ir::Step& step) {
  return std::make_unique<ConcatGenerator>(step);
}

}  // namespace headrace::cuda
