#include "cuda/launch/executable.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <limits>
#include <thread>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"
#include "cuda/jit/kernel_store.h"
#include "cuda/launch/launch_order.h"

namespace headrace::cuda {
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
         std::ranges::any_of(planned.operands, reaches_far);
}

}  // namespace

Executable::Executable(const ir::Program& program, const Resources& model,
                       const BackendOptions& options)
    : program_(program), model_(model), options_(options), kernels_(program.steps.size()) {
  GeneratorOptions generating{model.gpu.architecture(), options.use_tf32, options.deterministic};
  if (options.as_compute_capability != 0)
    generating.architecture.compute_capability = options.as_compute_capability;
  target_ = {generating.architecture.compute_capability, options.as_compute_capability != 0};
  for (const ir::Step& step : program.steps)
    generators_.push_back(make_generator(step, generating));
  for_each_in_parallel(generators_.size(), [&](size_t step) {
    for (const gpu::Recipe& recipe : generators_[step]->generate(0, false)) {
      for (const gpu::TensorMapSpec& map : recipe.maps) upload(map.place);
      for (const gpu::MemoryRef& place : recipe.pointers) upload(place);
    }
  });
}

std::unique_ptr<plan::Prepared> Executable::prepare(const plan::Plan& plan) const {
  const std::vector<const Kernels*> chosen = kernels_for(plan);
  auto sequence = std::make_unique<Sequence>();
  sequence->sizes = evaluate_sizes(plan.symbols);
  const auto value_of = [&](const Word& word) { return word.fixed + sequence->sizes[word.size]; };

  size_t lane_workspace_bytes = 0;
  for (const Kernels* kernels : chosen) {
    for (const Loaded& loaded : *kernels) {
      const auto bytes = static_cast<size_t>(value_of(loaded.workspace_bytes));
      lane_workspace_bytes = std::max(lane_workspace_bytes, round_up(bytes, plan::kArenaAlignment));
    }
  }

  Sequence::Sites sites;
  LaunchOrder order(plan);
  sequence->launches.reserve(chosen.size());
  sequence->positions.reserve(chosen.size());
  for (int i = 0; i < std::ssize(chosen); ++i) {
    order.begin_step();
    for (const Loaded& loaded : *chosen[i]) {
      const int64_t blocks = value_of(loaded.blocks);
      if (blocks == 0) continue;
      if (blocks > std::numeric_limits<int>::max()) {
        fail(ErrorKind::out_of_memory, "{} needs {} blocks, more than a GPU can launch",
             program_.steps[plan.steps[i].step].core.origin(), blocks);
      }
      sequence->launches.push_back({&loaded.kernel, static_cast<unsigned>(blocks),
                                    std::ssize(sites) + 1,
                                    plan.steps[i].lane * lane_workspace_bytes});
      sequence->positions.push_back(order.add_launch());
      for (const auto& [origin, extent] : loaded.sites) sites.push_back({origin, value_of(extent)});
    }
  }
  sequence->offsets.resize(plan.buffers.size());
  std::ranges::transform(plan.buffers, sequence->offsets.begin(), &plan::Placement::offset);
  for (const ir::Buffer& buffer : program_.buffers) {
    if (buffer.kind == ir::Buffer::Kind::input) sequence->inputs_read.push_back(buffer.slot);
  }
  static std::atomic<uint64_t> sequences_made = 0;
  sequence->identity = key_of(++sequences_made);
  sequence->kernels = key_of_kernels(*sequence);
  sequence->step_count = plan.steps.size();
  sequence->slice_ends = cut_into_slices(plan, *sequence);
  sequence->hides_launches = hides_launches(program_, plan, *sequence);
  sequence->sites = std::make_shared<Sequence::Sites>(std::move(sites));
  sequence->arena_bytes = plan.arena_bytes;
  sequence->workspace_bytes = plan.lanes * lane_workspace_bytes;
  sequence->overlaps = target_.compute_capability >= 90;
  return sequence;
}

std::vector<Executable::Choice> Executable::choose(const plan::Plan& plan) const {
  std::vector<std::optional<Choice>> by_kind(plan.kinds->size());
  std::vector<Choice> choices;
  choices.reserve(plan.steps.size());
  for (const plan::PlannedStep& planned : plan.steps) {
    const Generator& generator = *generators_[planned.step];
    std::optional<Choice>& usual = by_kind[planned.kind];
    if (!usual) usual = {generator.choose_variant(planned), needs_wide_index(planned)};
    choices.push_back(*usual);
    if (options_.choose_variant)
      choices.back().variant = options_.choose_variant(generator, planned);
  }
  return choices;
}

// The lock is not held while compiling, so calls whose kernels are ready go on.
std::vector<const Executable::Kernels*> Executable::kernels_for(const plan::Plan& plan) const {
  const std::vector<Choice> choices = choose(plan);
  std::vector<const Kernels*> found(choices.size());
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
    Kernels built;
    for (const gpu::Recipe& recipe :
         generators_[step]->generate(choices[i].variant, choices[i].wide_index))
      built.push_back(load(recipe));
    const std::scoped_lock lock(mutex_);
    if (find(step, choices[i]) == nullptr)
      kernels_[step].emplace_back(choices[i], std::move(built));
    found[i] = find(step, choices[i]);
  });
  return found;
}

const Executable::Kernels* Executable::find(int step, Choice choice) const {
  const auto found = std::ranges::find(kernels_[step], choice, &std::pair<Choice, Kernels>::first);
  return found == kernels_[step].end() ? nullptr : &found->second;
}

Executable::Loaded Executable::load(const gpu::Recipe& recipe) const {
  Kernel kernel{load_kernel(model_.gpu, recipe, target_, options_.cache_folder),
                static_cast<unsigned>(recipe.threads),
                static_cast<unsigned>(recipe.shared_bytes),
                {},
                {}};
  const auto add = [&](const auto& items) {
    for (const auto& item : items) kernel.words.push_back(word_for(item));
  };
  for (const gpu::TensorMapSpec& map : recipe.maps) {
    kernel.maps.push_back({map.dtype,
                           static_cast<cuuint32_t>(map.shape.size()),
                           static_cast<cuuint32_t>(map.box_lines),
                           {map.window_strides.begin(), map.window_strides.end()}});
    kernel.words.push_back(word_for(map.place));
    for (const Shape* dims : {&map.shape, &map.byte_strides, &map.first_window, &map.last_window})
      add(*dims);
  }
  add(recipe.pointers);
  add(recipe.sizes);
  Loaded loaded{std::move(kernel), word_for(recipe.blocks), word_for(recipe.workspace_bytes), {}};
  for (const auto& [origin, extent] : recipe.sites)
    loaded.sites.push_back({origin, word_for(extent)});
  return loaded;
}

CUdeviceptr Executable::upload(const gpu::MemoryRef& place) const {
  const bool in_buffer = place.kind == gpu::MemoryRef::Kind::buffer &&
                         program_.buffers[place.buffer].kind == ir::Buffer::Kind::constant;
  if (!in_buffer && place.kind != gpu::MemoryRef::Kind::constant) return 0;
  const Tensor uploaded = model_.weights->get(
      in_buffer ? program_.buffers[place.buffer].value : place.constant, "device",
      [&](const Tensor& host) {
        const std::shared_ptr<void> memory =
            model_.heap->allocate(host.byte_count(), &MemoryUsage::weights);
        model_.gpu.copy(memory.get(), host.data(), host.byte_count());
        return Tensor(host.dtype(), host.shape(), memory.get(), model_.gpu.device(), memory);
      });
  return device_pointer(uploaded.data());
}

Word Executable::word_for(const Dim& dim) const {
  if (dim.is_constant()) return {.fixed = dim.sample()};
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = size_numbers_.try_emplace(dim.key(), sizes_.size());
  if (is_new) sizes_.push_back(dim);
  return {.size = entry->second};
}

Word Executable::word_for(const gpu::MemoryRef& place) const {
  Word word = word_for(place.byte_offset);
  word.fixed += static_cast<int64_t>(upload(place));
  if (place.kind == gpu::MemoryRef::Kind::status) word.base = Base::kStatus;
  if (place.kind == gpu::MemoryRef::Kind::times) word.base = Base::kTimes;
  if (place.kind == gpu::MemoryRef::Kind::workspace) word.base = Base::kWorkspace;
  if (place.kind != gpu::MemoryRef::Kind::buffer) return word;
  const ir::Buffer& buffer = program_.buffers[place.buffer];
  if (buffer.kind == ir::Buffer::Kind::input) word.base = Base::input(buffer.slot);
  if (buffer.kind == ir::Buffer::Kind::output) word.base = Base::output(buffer.slot);
  if (buffer.kind == ir::Buffer::Kind::scratch) {
    word.base = Base::kArena;
    word.scratch = place.buffer;
  }
  return word;
}

std::vector<int64_t> Executable::evaluate_sizes(SymbolValues symbols) const {
  const std::scoped_lock lock(mutex_);
  return evaluate(sizes_, symbols);
}

}  // namespace headrace::cuda
