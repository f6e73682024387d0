// Maps and concatenation.
#include <algorithm>
#include <utility>

#include "base/memory.h"
#include "base/strided.h"
#include "cuda/codegen/formula_source.h"
#include "cuda/codegen/generator.h"
#include "gpu/map_reads.h"

namespace headrace::cuda {
namespace {

/// For a formula that reads across its rows, through tiles in shared memory.
struct Transposing {
  int dense_axis;
  bool is_crosswise = false;  ///< It reads along its rows too, and so takes no shared memory.

  std::string name() const {
    return text("{}{}", is_crosswise ? "crosswise" : "transposing", dense_axis);
  }
  bool operator==(const Transposing&) const = default;
};

/// For many vectors that are narrow.
struct Unrolled {
  static std::string name() { return "unrolled"; }
  bool operator==(const Unrolled&) const = default;
};

/// How many vectors a thread needs in flight to keep memory busy.
int vectors_in_flight(int width, DType dtype) {
  constexpr int kMost = 4;
  return std::clamp(chunk_elements(dtype) / width, 1, kMost);
}

class MapGenerator final : public Generator {
 public:
  explicit MapGenerator(const ir::Step& step)
      : step_(step),
        width_(width_dividing(step.epilogue.shape.back(), full_width(step.output_dtype()))) {}

  Variant choose_variant(const plan::PlannedStep& planned) const override {
    constexpr int64_t kFewestVectorsToUnroll = 1 << 19;
    const std::optional<Transposing> tiles = transposing(planned);
    if (tiles && repays_transposing(planned, tiles->dense_axis)) return *tiles;
    const int64_t elements = count_elements(planned.epilogue_shape);
    if (is_narrow() && elements / width_ >= kFewestVectorsToUnroll) return Unrolled{};
    return OnlyVariant{};
  }

  std::vector<Variant> candidates(const plan::PlannedStep& planned) const override {
    std::vector<Variant> variants{OnlyVariant{}};
    if (is_narrow()) variants.emplace_back(Unrolled{});
    if (const std::optional<Transposing> tiles = transposing(planned))
      variants.emplace_back(*tiles);
    return variants;
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    if (const auto tiles = variant.as<Transposing>()) return {transpose(*tiles, wide_index)};
    KernelSource source("map.cuh", wide_index);
    const Dim rows = row_count(step_.epilogue);
    const Dim columns = step_.epilogue.shape.back();
    const int each = variant.as<Unrolled>() ? vectors_in_flight(width_, step_.output_dtype()) : 1;
    const std::vector arguments{Struct(source, "Problem")
                                    .constant("kEach", each)
                                    .size("rows", rows)
                                    .size("columns", columns)
                                    .define(),
                                define_epilogue(source, step_, width_)};
    const Dim blocks = ceil_div(rows * floor_div(columns, width_), each * kBlockThreads);
    return {std::move(source).finish(each > 1 ? "unrolled_map" : "map", arguments,
                                     {blocks, kBlockThreads})};
  }

 private:
  bool is_narrow() const { return width_ < full_width(step_.output_dtype()); }

  std::optional<Transposing> transposing(const plan::PlannedStep& planned) const {
    const std::optional<MapReads> reads = reads_across(step_, planned);
    if (!reads) return std::nullopt;
    const auto [along, across, axis] = *reads;
    if (along > 0 && !is_narrow()) return Transposing{axis, /*is_crosswise=*/true};
    return across >= along ? std::optional(Transposing{axis}) : std::nullopt;
  }

  Recipe transpose(const Transposing& tiles, bool wide_index) const {
    constexpr int kEdge = 32, kThreads = 128, kCrosswiseVectors = 8;
    const auto [dense_axis, is_crosswise] = tiles;
    const std::span<const Dim> shape = step_.epilogue.shape;
    const Dim inner_rows = product(shape.first(shape.size() - 1).subspan(dense_axis + 1));
    KernelSource source("map.cuh", wide_index);
    const std::string problem = Struct(source, "Problem")
                                    .type("T", type_name(step_.output_dtype()))
                                    .size("dense_rows", shape[dense_axis])
                                    .size("inner_rows", inner_rows)
                                    .size("columns", shape.back())
                                    .pointer("output", output_memory(step_), step_.output_dtype())
                                    .define();
    const std::vector arguments{problem, define_epilogue(source, step_, is_crosswise ? width_ : 1)};
    const Dim blocks = product(shape.first(dense_axis)) * inner_rows *
                       ceil_div(shape[dense_axis], kEdge) *
                       ceil_div(shape.back(), is_crosswise ? kCrosswiseVectors * width_ : kEdge);
    if (is_crosswise)
      return std::move(source).finish("crosswise_map", arguments,
                                      {blocks, kEdge * kCrosswiseVectors});
    return std::move(source).finish("transposing_map", arguments, {blocks, kThreads});
  }

  const ir::Step& step_;
  int width_;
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
      Dim blocks = 0;
      for (size_t i = first; i < std::min(first + kPartsPerKernel, step_.operands.size()); ++i) {
        Struct part(source, text("Part{}", parts.size()));
        blocks = blocks + describe_part(part, i);
        parts.push_back(part.define());
      }
      recipes.push_back(std::move(source).finish("concat", parts, {blocks, kBlockThreads}));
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

  /// Returns the number of blocks that the part takes.
  Dim describe_part(Struct& part, size_t index) const {
    const ir::Operand& operand = step_.operands[index];
    const DType dtype = step_.core.dtype();
    ir::Layout from = operand.layout, to = step_.outputs[index].layout;
    int width = full_width(dtype);
    while (!is_vectorisable(to, width)) width /= 2;
    part.flag("kLoadsVectors", is_vectorisable(from, width))
        .size("column_stride", from.strides.back());
    to.shape.back() = floor_div(to.shape.back(), width);
    from.strides.back() = from.strides.back() * width;
    to.strides.back() = width;
    const int each = vectors_in_flight(width, dtype);
    part.type("T", type_name(dtype))
        .constant("kThreads", kBlockThreads)
        .constant("kEach", each)
        .constant("kWidth", width)
        .size("vectors", product(to.shape))
        .pointer("source", memory_of(operand), operand.dtype())
        .pointer("target", output_memory(step_, index), dtype)
        .offset("source_offset", to.shape, from.strides)
        .offset("target_offset", to.shape, to.strides);
    return ceil_div(product(to.shape), each * kBlockThreads);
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
