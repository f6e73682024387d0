// Maps and concatenation.
#include "gpu/map_reads.h"
#include "vulkan/codegen/families.h"
#include "vulkan/codegen/formulas.h"

namespace headrace::vulkan {
namespace {

using namespace gpu;

/// For a formula that reads across its rows, through tiles in shared memory.
struct Transposing {
  int dense_axis;

  std::string name() const { return text("transposing{}", dense_axis); }
  bool operator==(const Transposing&) const = default;
};

class MapGenerator final : public StepGenerator {
 public:
  using StepGenerator::StepGenerator;

  Variant choose_variant(const plan::PlannedStep& planned) const override {
    const std::optional<MapReads> reads = reads_across(step(), planned);
    if (reads && reads->across >= reads->along && repays_transposing(planned, reads->dense_axis))
      return Transposing{reads->dense_axis};
    return OnlyVariant{};
  }

  std::vector<Variant> candidates(const plan::PlannedStep& planned) const override {
    std::vector<Variant> variants{OnlyVariant{}};
    if (const auto reads = reads_across(step(), planned))
      variants.emplace_back(Transposing{reads->dense_axis});
    return variants;
  }

  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const override {
    const std::optional<Transposing> tiles = variant.as<Transposing>();
    const std::span<const Dim> shape = step().epilogue.shape;
    const int width = tiles ? 1 : width_dividing(shape.back(), full_width(step().output_dtype()));
    Shader shader = new_shader(wide_index);
    define_formula(shader, "epilogue", step(), step().epilogue, width);
    define_store(shader, "store_output", step(), 0, width);
    shader.extent("COLUMNS", shape.back());
    if (!tiles) {
      const Dim rows = row_count(step().epilogue);
      return {
          shader.constant("WIDTH", width)
              .extent("ROWS", rows)
              .finish("map.glsl", "map", one_thread_each(rows * floor_div(shape.back(), width)))};
    }
    constexpr int kEdge = 32;
    const Dim& dense_rows = shape[tiles->dense_axis];
    const Dim inner_rows = product(shape.first(shape.size() - 1).subspan(tiles->dense_axis + 1));
    const Dim blocks = product(shape.first(tiles->dense_axis)) * inner_rows *
                       ceil_div(dense_rows, kEdge) * ceil_div(shape.back(), kEdge);
    return {shader.type("Output", step().output_dtype())
                .constant("EDGE", kEdge)
                .extent("DENSE_ROWS", dense_rows)
                .extent("INNER_ROWS", inner_rows)
                .finish("map_transposing.glsl", "map_transposing", {blocks})};
  }
};

class ConcatGenerator final : public StepGenerator {
 public:
  using StepGenerator::StepGenerator;

  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const override {
    constexpr size_t kPartsPerKernel = 8;
    std::vector<Recipe> recipes;
    for (size_t first = 0; first < step().operands.size(); first += kPartsPerKernel) {
      Shader shader = new_shader(wide_index);
      std::string copies;
      Dim vectors = 0;
      for (size_t i = first; i < std::min(first + kPartsPerKernel, step().operands.size()); ++i) {
        const ir::Formula load{operand(i).layout.shape,
                               {{.kind = ir::Instruction::Kind::load,
                                 .dtype = dtype(),
                                 .operand = static_cast<int>(i)}}};
        const int width = width_dividing(load.shape.back(), full_width(dtype()));
        const std::string read = text("read{}", i - first), write = text("write{}", i - first);
        define_formula(shader, read, step(), load, width);
        define_store(shader, write, step(), i, width);
        const std::string rows = shader.size(row_count(load));
        copies += text("COPY({}, {}, {}, {}, {}) ", read, write, rows,
                       shader.size(load.shape.back()), width);
        vectors = vectors + row_count(load) * floor_div(load.shape.back(), width);
      }
      recipes.push_back(
          shader.macro("PARTS", copies).finish("concat.glsl", "concat", one_thread_each(vectors)));
    }
    return recipes;
  }
};

}  // namespace

std::unique_ptr<Generator> map_generator(const ir::Step& step, const GeneratorOptions& options) {
  return std::make_unique<MapGenerator>(step, options);
}

std::unique_ptr<Generator> concat_generator(const ir::Step& step, const GeneratorOptions& options) {
  return std::make_unique<ConcatGenerator>(step, options);
}

}  // namespace headrace::vulkan
