#include "gpu/variant_table.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <optional>
#include <thread>
#include <utility>

#include "base/memory.h"

namespace headrace::gpu {
namespace {

/// Runs `work` on each number below `count`, on threads that last only as long.
void for_each_in_parallel(size_t count, const std::function<void(size_t)>& work) {
  constexpr size_t kMostThreads = 16;
  std::atomic<size_t> next = 0;
  const auto drain = [&] {
    for (size_t i = next++; i < count; i = next++) work(i);
  };
  std::vector<std::future<void>> helpers;
  const size_t threads =
      std::min({count, kMostThreads, size_t{std::thread::hardware_concurrency()}});
  for (size_t i = 1; i < threads; ++i) helpers.push_back(std::async(std::launch::async, drain));
  drain();
  for (auto& helper : helpers) helper.get();
}

// Well under 2^31, since kernels round sizes up to whole tiles.
bool needs_wide_index(const plan::PlannedStep& planned) {
  constexpr int64_t kLimit = (int64_t{1} << 31) - (int64_t{1} << 24);
  const auto reaches_far = [](const ir::ConcreteLayout& layout) {
    int64_t reach = 0;
    for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
      reach += (layout.shape[axis] - 1) * std::abs(layout.strides[axis]);
    }
    return reach >= kLimit;
  };
  return count_elements(planned.core_shape) >= kLimit ||
         count_elements(planned.prologue_shape) >= kLimit ||
         std::ranges::any_of(planned.operands, reaches_far) ||
         std::ranges::any_of(planned.outputs, reaches_far);
}

}  // namespace

VariantTable::VariantTable(const ir::Program& program, const Toolchain& toolchain,
                           RecipeLoader& loader, ChoiceOverrides overrides)
    : program_(program),
      toolchain_(toolchain),
      loader_(loader),
      overrides_(std::move(overrides)),
      steps_(program.steps.size()) {
  for (size_t i = 0; i < steps_.size(); ++i)
    steps_[i].generator = toolchain.generator_for(program.steps[i]);
  for_each_in_parallel(steps_.size(), [&](size_t i) {
    const Generator& generator = *steps_[i].generator;
    for (const Recipe& recipe :
         generator.generate(generator.default_variant(), /*wide_index=*/false))
      loader_.upload_constants(recipe);
  });
}

// A stand-by may leave to their own steps the producers that the chosen variant inlines, so those
// may need a second round.
Selection VariantTable::select(const plan::Plan& plan, plan::Haste haste) {
  std::vector<Choice> choices = choose(plan);
  Selection selection{.variants = std::vector<const LoadedVariant*>(choices.size()), .awaited = {}};
  while (true) {
    const std::vector<bool> inlined = inlined_steps(plan, choices);
    std::vector<size_t> missing;
    std::unique_lock lock(mutex_);
    for (size_t i = 0; i < choices.size(); ++i) {
      const LoadedVariant*& variant = selection.variants[i];
      if (inlined[plan.steps[i].step]) {
        variant = &no_recipes_;
      } else if (const Loaded* loaded = find(steps_[plan.steps[i].step], choices[i])) {
        variant = &loaded->recipes;
      } else {
        missing.push_back(i);
      }
    }
    lock.unlock();
    if (missing.empty()) return selection;
    for_each_in_parallel(missing.size(), [&](size_t job) {
      const size_t i = missing[job];
      choices[i] = obtain(plan.steps[i], choices[i], haste, selection.awaited).choice;
    });
  }
}

std::vector<VariantTable::Choice> VariantTable::choose(const plan::Plan& plan) const {
  std::vector<std::optional<Choice>> by_kind(plan.kinds->size());
  std::vector<Choice> choices;
  choices.reserve(plan.steps.size());
  for (const plan::PlannedStep& planned : plan.steps) {
    const Generator& generator = *steps_[planned.step].generator;
    std::optional<Choice>& usual = by_kind[planned.kind];
    if (!usual) usual = {generator.choose_variant(planned), needs_wide_index(planned)};
    choices.push_back(*usual);
    if (overrides_.variant) choices.back().variant = overrides_.variant(generator, planned);
    if (overrides_.wide_index) choices.back().wide_index = true;
  }
  return choices;
}

std::vector<bool> VariantTable::inlined_steps(const plan::Plan& plan,
                                              const std::vector<Choice>& choices) const {
  std::vector<bool> inlined(steps_.size());
  for (size_t i = 0; i < choices.size(); ++i) {
    const int step = plan.steps[i].step;
    for (const ir::Producer& producer : program_.steps[step].producers)
      inlined[producer.index] = steps_[step].generator->inlines_producers(choices[i].variant);
  }
  return inlined;
}

const VariantTable::Loaded& VariantTable::obtain(const plan::PlannedStep& planned,
                                                 const Choice& choice, plan::Haste haste,
                                                 Compilations& awaited) {
  StepVariants& step = steps_[planned.step];
  const Loaded* stand_by = nullptr;
  if (const std::scoped_lock lock(mutex_); haste == plan::Haste::stand_by)
    stand_by = find_stand_by(step, planned, choice.wide_index);
  if (stand_by == nullptr) return load(step, choice);
  const Compilations compilations = start_compiling(step, choice);
  if (std::ranges::all_of(compilations, &Compilation::has_ended)) return load(step, choice);
  const std::scoped_lock lock(mutex_);
  awaited.insert(awaited.end(), compilations.begin(), compilations.end());
  return *stand_by;
}

Compilations VariantTable::start_compiling(StepVariants& step, const Choice& choice) {
  {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(step.compiling, choice, &Compiling::choice);
    if (found != step.compiling.end()) return found->compilations;
  }
  Compilations compilations;
  for (const Recipe& recipe : step.generator->generate(choice.variant, choice.wide_index)) {
    if (const auto compilation = toolchain_.compilation_for(recipe)) {
      compilation->start();
      compilations.push_back(compilation);
    }
  }
  const std::scoped_lock lock(mutex_);
  step.compiling.push_back({choice, compilations});
  return compilations;
}

const VariantTable::Loaded& VariantTable::load(StepVariants& step, const Choice& choice) {
  LoadedVariant recipes;
  for (const Recipe& recipe : step.generator->generate(choice.variant, choice.wide_index))
    recipes.push_back(loader_.load(recipe, toolchain_.load(recipe)));
  const std::scoped_lock lock(mutex_);
  step.compiling.remove_if([&](const Compiling& other) { return other.choice == choice; });
  if (const Loaded* found = find(step, choice)) return *found;
  step.loaded.push_back({choice, std::move(recipes)});
  return step.loaded.back();
}

const VariantTable::Loaded* VariantTable::find(const StepVariants& step, const Choice& choice) {
  const auto found = std::ranges::find(step.loaded, choice, &Loaded::choice);
  return found == step.loaded.end() ? nullptr : &*found;
}

// The first to be loaded was chosen for large sizes, and loses only microseconds at small ones.
const VariantTable::Loaded* VariantTable::find_stand_by(const StepVariants& step,
                                                        const plan::PlannedStep& planned,
                                                        bool wide_index) {
  const auto found = std::ranges::find_if(step.loaded, [&](const Loaded& loaded) {
    return (loaded.choice.wide_index || !wide_index) &&
           step.generator->is_right_for(loaded.choice.variant, planned);
  });
  return found == step.loaded.end() ? nullptr : &*found;
}

}  // namespace headrace::gpu
