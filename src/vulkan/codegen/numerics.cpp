// Fourier transforms and Gaussian elimination.
#include <cmath>
#include <numbers>

#include "base/elements.h"
#include "ir/build.h"
#include "ir/fourier.h"
#include "vulkan/codegen/families.h"

namespace headrace::vulkan {
namespace {

using namespace gpu;

/// The powers of the `length`-th root of unity, as pairs of real and imaginary parts.
ir::Value roots_of_unity(int64_t length, bool inverse, DType dtype) {
  const double step = (inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(length);
  std::vector<double> parts;
  for (int64_t i = 0; i < length; ++i) {
    const double angle = step * static_cast<double>(i);
    parts.insert(parts.end(), {std::cos(angle), std::sin(angle)});
  }
  return ir::constant(from_reals(dtype, {length, 2}, parts));
}

class FourierGenerator final : public StepGenerator {
 public:
  using StepGenerator::StepGenerator;

  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const override {
    const Shape& shape = operand(0).layout.shape;
    const int64_t length = shape[2].sample();
    const int64_t block_rows = std::max<int64_t>(int64_t{2} * kBlockThreads / length, 1);
    std::string passes;
    int half = 0, stride = 1;
    for (const int radix : ir::fourier_radices(length)) {
      passes += text("run_pass({}, {}, {}); ", half, stride, radix);
      half = 1 - half;
      stride *= radix;
    }
    const ir::Value roots = roots_of_unity(length, step().core.as<ir::Fourier>()->inverse, dtype());
    return {new_shader(wide_index)
                .type("Sum", dtype())
                .macro("Complex", dtype() == DType::f64 ? "dvec2" : "vec2")
                .macro("PASSES", passes)
                .constant("LAST_HALF", half)
                .constant("LENGTH", length)
                .constant("BLOCK_ROWS", block_rows)
                .flag("IS_COMPLEX", shape[0].sample() == 2)
                .extent("ROWS", shape[1])
                .extent("BINS", step().core.dim(2))
                .vector_reader("read_root", uploaded(roots), dtype(), 2)
                .reader("read_input", operand(0))
                .writer("write_output", output_memory(step()), dtype())
                .finish("fourier.glsl", "fourier", {ceil_div(shape[1], block_rows)})};
  }
};

class EliminateGenerator final : public StepGenerator {
 public:
  using StepGenerator::StepGenerator;

  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const override {
    constexpr int64_t kMostRowsForFewThreads = 16;
    constexpr int kFewThreads = 64, kManyThreads = 512;
    const bool inverts = step().core.as<ir::Eliminate>()->inverts;
    const Dim &count = operand(0).layout.shape[0], &size = operand(0).layout.shape[1];
    const int threads = provably_at_most(size, kMostRowsForFewThreads) ? kFewThreads : kManyThreads;
    const Dim column_bytes = count * size * int64_t{sizeof(double)};
    const MemoryRef matrices = inverts ? output_memory(step()) : workspace_at(2 * column_bytes);
    return {new_shader(wide_index)
                .coherent()
                .teams(threads)
                .flag("INVERTS", inverts)
                .extent("SIZE", size)
                .reader("read_input", operand(0))
                .reader("read_matrix", matrices, DType::f64)
                .writer("write_matrix", matrices, DType::f64)
                .reader("read_factor", workspace_at(), DType::f64)
                .writer("write_factor", workspace_at(), DType::f64)
                .reader("read_pivot", workspace_at(column_bytes), DType::i64)
                .writer("write_pivot", workspace_at(column_bytes), DType::i64)
                .writer("write_output", output_memory(step()), DType::f64)
                .finish("eliminate.glsl", "eliminate",
                        {count, threads, column_bytes * (inverts ? 2 : size + 2)})};
  }
};

}  // namespace

std::unique_ptr<Generator> fourier_generator(const ir::Step& step,
                                             const GeneratorOptions& options) {
  return std::make_unique<FourierGenerator>(step, options);
}

std::unique_ptr<Generator> eliminate_generator(const ir::Step& step,
                                               const GeneratorOptions& options) {
  return std::make_unique<EliminateGenerator>(step, options);
}

}  // namespace headrace::vulkan
