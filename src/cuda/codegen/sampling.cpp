// Resampling, point sampling and region pooling.
#include <array>
#include <utility>

#include "base/dtype.h"
#include "cuda/codegen/formula_source.h"
#include "cuda/codegen/lines.h"

namespace headrace::cuda {
namespace {

/// A kernel in which each thread takes one vector of the result.
class VectorGenerator : public Generator {
 public:
  /// With several `rows_each`, a thread takes one column of so many rows instead.
  VectorGenerator(const ir::Step& step, std::string_view function, int rows_each = 1)
      : step_(step), function_(function), rows_each_(rows_each) {}

  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const final {
    const Dim rows = row_count(step_.epilogue), columns = step_.core.dim(-1);
    int width = rows_each_ > 1 ? 1 : width_dividing(columns, widest());
    while (!is_vectorisable(step_.outputs.front().layout, width)) width /= 2;
    KernelSource source("sampling.cuh", wide_index);
    Struct problem(source, "Problem");
    problem.type("T", type_name(image().dtype()))
        .constant("kRows", rows_each_)
        .size("rows", rows)
        .size("columns", columns)
        .pointer("input", memory_of(image()), image().dtype());
    describe(source, problem, width);
    const std::vector arguments{problem.define(), define_epilogue(source, step_, width)};
    Recipe recipe = std::move(source).finish(
        function_, arguments,
        one_thread_each(ceil_div(rows, rows_each_) * floor_div(columns, width)));
    recipe.relies_on_cache = true;
    return {recipe};
  }

 protected:
  virtual void describe(KernelSource& source, Struct& problem, int width) const = 0;

  const ir::Step& step() const { return step_; }
  const ir::Operand& image() const { return step_.operands[0]; }

  void add_operand(Struct& problem, std::string_view name, size_t index) const {
    problem.pointer(name, memory_of(step_.operands[index]), step_.operands[index].dtype());
  }

 private:
  int widest() const {
    const DType stored = is_half(image().dtype()) ? image().dtype() : step_.core.dtype();
    return width_dividing(image().layout.offset, full_width(stored));
  }

  const ir::Step& step_;
  std::string_view function_;
  int rows_each_;
};

class ResampleGenerator final : public VectorGenerator {
 public:
  using VectorGenerator::VectorGenerator;

 private:
  void describe(KernelSource& /*source*/, Struct& problem, int /*width*/) const override {
    const Lines lines{image(), step().core.as<ir::Resample>()->axis};
    const Shape& table = step().operands[1].layout.shape;
    problem.type("Real", type_name(step().core.dtype()))
        .size("length", lines.length())
        .size("inner", lines.inner())
        .size("outputs", table[0])
        .size("taps", table[1]);
    add_operand(problem, "positions", 1);
    add_operand(problem, "weights", 2);
  }
};

class SampleGenerator final : public VectorGenerator {
 public:
  explicit SampleGenerator(const ir::Step& step) : VectorGenerator(step, "sample") {}

 private:
  void describe(KernelSource& source, Struct& problem, int width) const override {
    constexpr std::array kTapsByFilter{1, 2, 4};
    const ir::Sample& how = *step().core.as<ir::Sample>();
    const ir::Layout& layout = image().layout;
    const size_t axes = layout.shape.size() - 2;
    const auto spatial = [&](const Shape& dims) {
      const auto size = [&](const Dim& dim) { return source.size(dim); };
      return text("Vec<Index, kAxes>{{{}}}", join(std::span(dims).subspan(1, axes), ", ", size));
    };
    const bool picks_images = step().core.inputs().size() > 2;
    problem.constant("kAxes", static_cast<int64_t>(axes))
        .constant("kTaps", kTapsByFilter.at(static_cast<size_t>(how.filter)))
        .member(
            text("static constexpr auto kPadding = Padding({});", static_cast<int>(how.padding)))
        .flag("kSkipsZeroWeights", how.skips_zero_weights)
        .flag("kPicksImages", picks_images)
        .flag("kLoadsVectors", is_vectorisable(layout, width))
        .size("group_points", step().core.dim(1))
        .size("image_count", layout.shape.front())
        .size("image_stride", layout.strides.front())
        .size("channel_stride", layout.strides.back())
        .value("sizes", spatial(layout.shape))
        .value("strides", spatial(layout.strides));
    add_operand(problem, "points", 1);
    if (picks_images) add_operand(problem, "images", 2);
  }
};

class RegionPoolGenerator final : public VectorGenerator {
 public:
  explicit RegionPoolGenerator(const ir::Step& step) : VectorGenerator(step, "region_pool") {}

 private:
  void describe(KernelSource& /*source*/, Struct& problem, int /*width*/) const override {
    const auto method = static_cast<int>(step().core.as<ir::RegionPool>()->method);
    const Shape& shape = image().layout.shape;
    problem.member(text("static constexpr auto kMethod = Method({});", method))
        .size("image_count", shape[0])
        .size("height", shape[1])
        .size("width", shape[2])
        .size("bins_y", step().core.dim(1))
        .size("bins_x", step().core.dim(2));
    add_operand(problem, "regions", 1);
    add_operand(problem, "images", 2);
  }
};

}  // namespace

std::unique_ptr<Generator> resample_generator(const ir::Step& step) {
  constexpr int kRowsThatShareTaps = 8;
  if (step.core.as<ir::Resample>()->axis == step.core.rank() - 1)
    return std::make_unique<ResampleGenerator>(step, "resample_columns", kRowsThatShareTaps);
  return std::make_unique<ResampleGenerator>(step, "resample");
}

std::unique_ptr<Generator> sample_generator(const ir::Step& step) {
  return std::make_unique<SampleGenerator>(step);
}

std::unique_ptr<Generator> region_pool_generator(const ir::Step& step) {
  return std::make_unique<RegionPoolGenerator>(step);
}

}  // namespace headrace::cuda
