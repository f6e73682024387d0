#include "cuda/codegen/updates.h"

#include <array>
#include <utility>

#include "base/dtype.h"
#include "cuda/codegen/formula_source.h"

namespace headrace::cuda {
namespace {

/// In place there is little to do, which only the kernel can know, so the grid stays small.
LaunchShape grid_for(const Dim& items, const GeneratorOptions& options) {
  constexpr int64_t kBlocksPerMultiprocessor = 8;
  return {min(ceil_div(items, kBlockThreads),
              kBlocksPerMultiprocessor * options.architecture.multiprocessors),
          kBlockThreads};
}

class AppendGenerator final : public Generator {
 public:
  AppendGenerator(const ir::Step& step, const GeneratorOptions& options)
      : step_(step), options_(options) {}

  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const override {
    const std::array cache{
        AppendedCache{step_.operands[0], step_.operands[1], step_.operands[2], step_.outputs[0]}};
    return {append_recipe(cache, options_, wide_index)};
  }

 private:
  const ir::Step& step_;
  GeneratorOptions options_;
};

bool has_atomic_sum(DType dtype) {
  return dtype == DType::f32 || dtype == DType::f64 || dtype == DType::i32 || dtype == DType::i64;
}

class ScatterGenerator final : public Generator {
 public:
  ScatterGenerator(const ir::Step& step, const GeneratorOptions& options)
      : step_(step),
        options_(options),
        combine_(step.core.as<ir::Scatter>()->combine),
        sorts_lists_(options.deterministic && is_float(step.core.dtype()) && combine_),
        adds_atomically_(combine_ == ir::ReduceOp::sum && !sorts_lists_ &&
                         has_atomic_sum(step.core.dtype())) {}

  std::vector<Recipe> generate(const Variant& /*variant*/, bool wide_index) const override {
    const auto one_thread_each = [](const Dim& count) {
      return LaunchShape{ceil_div(count, kBlockThreads), kBlockThreads};
    };
    const Dim chunks = floor_div(step_.core.element_count(), chunk());
    std::vector<Recipe> recipes{
        kernel("prepare_scatter", grid_for(max(chunks, update_count()), options_), wide_index)};
    const LaunchShape by_element = one_thread_each(update_count() * step_.core.dim(1));
    if (adds_atomically_) {
      recipes.push_back(kernel("add_updates", by_element, wide_index));
      return recipes;
    }
    recipes.push_back(kernel("link_updates", one_thread_each(update_count()), wide_index));
    if (sorts_lists_)
      recipes.push_back(kernel("sort_lists", one_thread_each(update_count()), wide_index));
    recipes.push_back(kernel("apply_updates", by_element, wide_index));
    return recipes;
  }

 private:
  static constexpr int64_t kLinkBytes = 8;

  const Dim& update_count() const { return step_.operands[1].layout.shape.front(); }

  int chunk() const {
    const int widest =
        width_dividing(step_.core.element_count(), chunk_elements(step_.core.dtype()));
    return width_dividing(step_.operands[0].layout.offset, widest);
  }

  Recipe kernel(std::string_view function, const LaunchShape& launch, bool wide_index) const {
    const auto after_links = [](const Dim& count) {
      return MemoryRef{.kind = MemoryRef::Kind::workspace, .byte_offset = count * kLinkBytes};
    };
    const DType dtype = step_.core.dtype();
    const Dim& rows = step_.core.dim(0);
    KernelSource source("updates.cuh", wide_index);
    Struct problem(source, "Problem");
    problem.type("T", type_name(dtype))
        .type("Total", is_float(dtype) ? "f64" : "Wide<T>")
        .constant("kChunk", chunk())
        .flag("kIsUniform", !is_dense(step_.operands[0].layout))
        .flag("kCombines", combine_.has_value())
        .flag("kAddsAtomically", adds_atomically_)
        .flag("kSortsLists", sorts_lists_)
        .size("rows", rows)
        .size("columns", step_.core.dim(1))
        .size("update_count", update_count())
        .pointer("input", memory_of(step_.operands[0]), dtype)
        .pointer("targets", memory_of(step_.operands[1]), DType::i64)
        .pointer("updates", memory_of(step_.operands[2]), dtype)
        .pointer("heads", after_links(0), DType::i64)
        .pointer("links", after_links(rows), DType::i64)
        .pointer("ends_list", after_links(rows + update_count()), DType::u8)
        .pointer("output", output_memory(step_), dtype);
    if (combine_) problem.reduction(*combine_, dtype);
    const std::string argument = problem.define();
    Recipe recipe = std::move(source).finish(function, {argument}, launch);
    if (!adds_atomically_)
      recipe.workspace_bytes = (rows + update_count()) * kLinkBytes + update_count();
    return recipe;
  }

  const ir::Step& step_;
  GeneratorOptions options_;
  std::optional<ir::ReduceOp> combine_;
  bool sorts_lists_;
  bool adds_atomically_;
};

}  // namespace

int AppendedCache::chunk() const {
  int width = chunk_elements(fresh.dtype());
  while (!is_vectorisable(past.layout, width) || !is_vectorisable(fresh.layout, width)) width /= 2;
  return width;
}

std::string AppendedCache::define(KernelSource& source, const char* name) const {
  const DType dtype = fresh.dtype();
  const Shape& shape = present.layout.shape;
  Struct cache(source, name);
  cache.type("T", type_name(dtype))
      .constant("kChunk", chunk())
      .constant("kWidth", shape[3].sample())
      .size("batches", shape[0])
      .size("heads", shape[1])
      .size("rows", shape[2])
      .pointer("starts", memory_of(starts), DType::i64)
      .pointer("present", memory_of({present.buffer, present.layout, present.value}), dtype);
  for (const auto& [part, operand] : {std::pair("past", &past), std::pair("fresh", &fresh)}) {
    const Shape& strides = operand->layout.strides;
    cache.pointer(part, memory_of(*operand), dtype)
        .size(text("{}_rows", part), operand->layout.shape[2])
        .size(text("{}_batch_stride", part), strides[0])
        .size(text("{}_head_stride", part), strides[1])
        .size(text("{}_line_stride", part), strides[2]);
  }
  return cache.define();
}

Recipe append_recipe(std::span<const AppendedCache> caches, const GeneratorOptions& options,
                     bool wide_index) {
  KernelSource source("updates.cuh", wide_index);
  std::vector<std::string> arguments;
  for (const AppendedCache& cache : caches)
    arguments.push_back(cache.define(source, arguments.empty() ? "FirstCache" : "SecondCache"));
  const Dim chunks =
      floor_div(product(caches.front().present.layout.shape), caches.front().chunk());
  return std::move(source).finish("append", arguments, grid_for(chunks, options));
}

std::unique_ptr<Generator> append_generator(const ir::Step& step, const GeneratorOptions& options) {
  return std::make_unique<AppendGenerator>(step, options);
}

std::unique_ptr<Generator> scatter_generator(const ir::Step& step,
                                             const GeneratorOptions& options) {
  return std::make_unique<ScatterGenerator>(step, options);
}

}  // namespace headrace::cuda
