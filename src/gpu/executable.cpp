#include "gpu/executable.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <limits>
#include <thread>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"
#include "gpu/launch_order.h"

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

int64_t value_of(const Word& size, const Sequence& sequence) {
  return size.fixed + sequence.sizes[size.size];
}

Key new_identity() {
  static std::atomic<uint64_t> count = 0;
  return key_of(++count);
}

}  // namespace

GpuExecutable::GpuExecutable(const ir::Program& program, const ModelResources& model,
                             const Toolchain& toolchain, const plan::CostModel& costs,
                             ChoiceOverrides overrides)
    : program_(program),
      model_(model),
      toolchain_(toolchain),
      costs_(costs),
      overrides_(std::move(overrides)),
      loaded_(program.steps.size()) {
  for (const ir::Step& step : program.steps) generators_.push_back(toolchain.generator_for(step));
  for_each_in_parallel(generators_.size(), [&](size_t step) {
    const Generator& generator = *generators_[step];
    for (const Recipe& recipe :
         generator.generate(generator.default_variant(), /*wide_index=*/false)) {
      for (const TensorMapSpec& map : recipe.maps) upload(map.place);
      for (const MemoryRef& place : recipe.pointers) upload(place);
    }
  });
}

std::unique_ptr<plan::Prepared> GpuExecutable::prepare(const plan::Plan& plan) const {
  // Before the sizes are evaluated, since loading a variant may add to them.
  const std::vector<const LoadedVariant*> variants = variants_for(plan);
  auto sequence = std::make_unique<Sequence>();
  sequence->sizes = evaluate_sizes(plan.symbols);
  add_launches(plan, variants, *sequence);
  sequence->offsets.resize(plan.buffers.size());
  std::ranges::transform(plan.buffers, sequence->offsets.begin(), &plan::BufferPlacement::offset);
  for (const ir::Buffer& buffer : program_.buffers) {
    if (buffer.kind == ir::Buffer::Kind::input) sequence->inputs_read.push_back(buffer.slot);
  }
  sequence->weights = weights_;
  sequence->code = code_;
  sequence->identity = new_identity();
  sequence->kernels = key_of_kernels(*sequence);
  sequence->step_count = plan.steps.size();
  sequence->slice_ends = cut_into_slices(plan, *sequence);
  sequence->hides_launches = hides_launches(program_, plan, *sequence, costs_);
  sequence->arena_bytes = plan.arena_bytes;
  return sequence;
}

// With their positions, their index sites and their workspace, of which each lane has its own part.
void GpuExecutable::add_launches(const plan::Plan& plan,
                                 const std::vector<const LoadedVariant*>& variants,
                                 Sequence& sequence) const {
  size_t lane_workspace_bytes = 0;
  for (const LoadedVariant* variant : variants) {
    for (const LoadedRecipe& loaded : *variant) {
      const auto bytes = static_cast<size_t>(value_of(loaded.workspace_bytes, sequence));
      lane_workspace_bytes = std::max(lane_workspace_bytes, round_up(bytes, plan::kArenaAlignment));
    }
  }
  sequence.workspace_bytes = plan.lanes * lane_workspace_bytes;

  PlannedSites sites;
  LaunchOrder order(plan);
  sequence.launches.reserve(variants.size());
  sequence.positions.reserve(variants.size());
  for (int i = 0; i < std::ssize(variants); ++i) {
    order.begin_step();
    for (const LoadedRecipe& loaded : *variants[i]) {
      const int64_t blocks = value_of(loaded.blocks, sequence);
      if (blocks == 0) continue;
      if (blocks > std::numeric_limits<int>::max()) {
        fail(ErrorKind::out_of_memory, "{} needs {} blocks, more than a GPU can launch",
             program_.steps[plan.steps[i].step].core.origin(), blocks);
      }
      sequence.launches.push_back({.kernel = &loaded.kernel,
                                   .blocks = static_cast<unsigned>(blocks),
                                   .first_site = std::ssize(sites) + 1,
                                   .workspace_offset = plan.steps[i].lane * lane_workspace_bytes});
      sequence.positions.push_back(order.add_launch());
      for (const LoadedSite& site : loaded.sites)
        sites.push_back({site.origin, value_of(site.extent, sequence)});
    }
  }
  sequence.sites = std::make_shared<PlannedSites>(std::move(sites));
}

std::vector<GpuExecutable::Choice> GpuExecutable::choose(const plan::Plan& plan) const {
  std::vector<std::optional<Choice>> by_kind(plan.kinds->size());
  std::vector<Choice> choices;
  choices.reserve(plan.steps.size());
  for (const plan::PlannedStep& planned : plan.steps) {
    const Generator& generator = *generators_[planned.step];
    std::optional<Choice>& usual = by_kind[planned.kind];
    if (!usual) usual = {generator.choose_variant(planned), needs_wide_index(planned)};
    choices.push_back(*usual);
    if (overrides_.variant) choices.back().variant = overrides_.variant(generator, planned);
    if (overrides_.wide_index) choices.back().wide_index = true;
  }
  return choices;
}

// The lock is not held while compiling, so calls whose kernels are ready go on.
std::vector<const GpuExecutable::LoadedVariant*> GpuExecutable::variants_for(
    const plan::Plan& plan) const {
  const std::vector<Choice> choices = choose(plan);
  std::vector<const LoadedVariant*> found(choices.size());
  std::vector<size_t> missing;
  {
    const std::scoped_lock lock(mutex_);
    for (size_t i = 0; i < choices.size(); ++i) {
      found[i] = find(plan.steps[i].step, choices[i]);
      if (found[i] == nullptr) missing.push_back(i);
    }
  }
  if (missing.empty()) return found;
  for_each_in_parallel(missing.size(), [&](size_t job) {
    const size_t i = missing[job];
    const int step = plan.steps[i].step;
    LoadedVariant built;
    for (const Recipe& recipe :
         generators_[step]->generate(choices[i].variant, choices[i].wide_index))
      built.push_back(load(recipe));
    const std::scoped_lock lock(mutex_);
    if (find(step, choices[i]) == nullptr) loaded_[step].emplace_back(choices[i], std::move(built));
    found[i] = find(step, choices[i]);
  });
  return found;
}

const GpuExecutable::LoadedVariant* GpuExecutable::find(int step, const Choice& choice) const {
  const auto found =
      std::ranges::find(loaded_[step], choice, &std::pair<Choice, LoadedVariant>::first);
  return found == loaded_[step].end() ? nullptr : &found->second;
}

GpuExecutable::LoadedRecipe GpuExecutable::load(const Recipe& recipe) const {
  Kernel kernel{.code = toolchain_.load(recipe),
                .threads = static_cast<unsigned>(recipe.threads),
                .shared_bytes = static_cast<unsigned>(recipe.shared_bytes),
                .maps = {},
                .words = {}};
  {
    const std::scoped_lock lock(mutex_);
    code_->insert(kernel.code);
  }
  const auto add = [&](const auto& items) {
    for (const auto& item : items) kernel.words.push_back(word_for(item));
  };
  for (const TensorMapSpec& map : recipe.maps) {
    kernel.maps.push_back({map.dtype,
                           static_cast<uint32_t>(map.shape.size()),
                           static_cast<uint32_t>(map.box_lines),
                           {map.window_strides.begin(), map.window_strides.end()}});
    kernel.words.push_back(word_for(map.place));
    for (const Shape* dims : {&map.shape, &map.byte_strides, &map.first_window, &map.last_window})
      add(*dims);
  }
  add(recipe.pointers);
  add(recipe.sizes);
  LoadedRecipe loaded{
      std::move(kernel), word_for(recipe.blocks), word_for(recipe.workspace_bytes), {}};
  for (const auto& [origin, extent] : recipe.sites)
    loaded.sites.push_back({origin, word_for(extent)});
  return loaded;
}

Address GpuExecutable::upload(const MemoryRef& place) const {
  const bool in_buffer = place.kind == MemoryRef::Kind::buffer &&
                         program_.buffers[place.buffer].kind == ir::Buffer::Kind::constant;
  if (!in_buffer && place.kind != MemoryRef::Kind::constant) return 0;
  const auto copy_to_gpu = [&](const Tensor& elements) {
    const Tensor host = place.repacking != nullptr ? place.repacking->apply(elements) : elements;
    const std::shared_ptr<void> memory =
        model_.heap->allocate(host.byte_count(), &MemoryUsage::weights);
    model_.accelerator.copy(memory.get(), host.data(), host.byte_count());
    return Tensor(host.dtype(), host.shape(), memory.get(), model_.accelerator.device(), memory);
  };
  const ir::Value& constant = in_buffer ? program_.buffers[place.buffer].value : place.constant;
  const std::string_view form = place.repacking != nullptr ? place.repacking->name : "device";
  const Tensor uploaded = weights_->get(constant, form, copy_to_gpu);
  return address_of(uploaded.data());
}

Word GpuExecutable::word_for(const Dim& dim) const {
  if (dim.is_constant()) return {.fixed = dim.sample()};
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = size_numbers_.try_emplace(dim.key(), sizes_.size());
  if (is_new) sizes_.push_back(dim);
  return {.size = entry->second};
}

Word GpuExecutable::word_for(const MemoryRef& place) const {
  Word word = word_for(place.byte_offset);
  word.fixed += static_cast<int64_t>(upload(place));
  if (place.kind == MemoryRef::Kind::status) word.base = Base::kStatus;
  if (place.kind == MemoryRef::Kind::times) word.base = Base::kTimes;
  if (place.kind == MemoryRef::Kind::workspace) word.base = Base::kWorkspace;
  if (place.kind != MemoryRef::Kind::buffer) return word;
  const ir::Buffer& buffer = program_.buffers[place.buffer];
  if (buffer.kind == ir::Buffer::Kind::input) word.base = Base::input(buffer.slot);
  if (buffer.kind == ir::Buffer::Kind::output) word.base = Base::output(buffer.slot);
  if (buffer.kind == ir::Buffer::Kind::scratch) {
    word.base = Base::kArena;
    word.scratch = place.buffer;
  }
  return word;
}

std::vector<int64_t> GpuExecutable::evaluate_sizes(SymbolValues symbols) const {
  const std::scoped_lock lock(mutex_);
  return evaluate(sizes_, symbols);
}

}  // namespace headrace::gpu
