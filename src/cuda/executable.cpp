#include "cuda/executable.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <limits>
#include <thread>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"
#include "cuda/kernel_store.h"
#include "cuda/launch_order.h"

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

template <class Number>
std::vector<Number> evaluate_as(const Shape& dims, SymbolValues symbols) {
  const std::vector<int64_t> values = evaluate(dims, symbols);
  return {values.begin(), values.end()};
}

}  // namespace

Executable::Executable(const ir::Program& program, const Resources& model,
                       const BackendOptions& options)
    : program_(program), model_(model), options_(options) {
  GeneratorOptions generating{model.gpu.architecture(), options.use_tf32, options.deterministic};
  if (options.as_compute_capability != 0)
    generating.architecture.compute_capability = options.as_compute_capability;
  target_ = {generating.architecture.compute_capability, options.as_compute_capability != 0};
  for (const ir::Step& step : program.steps)
    generators_.push_back(make_generator(step, generating));
  for_each_in_parallel(generators_.size(), [&](size_t step) {
    for (const Recipe& recipe : generators_[step]->generate(0, false)) upload_constants(recipe);
  });
}

std::unique_ptr<plan::Prepared> Executable::prepare(const plan::Plan& plan) const {
  std::vector<Choice> choices;
  choices.reserve(plan.steps.size());
  for (const plan::PlannedStep& planned : plan.steps) choices.push_back(choose(planned));
  const std::vector<const Kernels*> chosen = kernels_for(choices);

  size_t lane_workspace_bytes = 0;
  for (const Kernels* kernels : chosen) {
    for (const Kernel& kernel : *kernels) {
      const auto bytes = static_cast<size_t>(kernel.recipe.workspace_bytes.evaluate(plan.symbols));
      lane_workspace_bytes = std::max(lane_workspace_bytes, round_up(bytes, plan::kArenaAlignment));
    }
  }

  auto sequence = std::make_unique<Sequence>();
  Sequence::Sites sites;
  LaunchOrder order(plan);
  for (int i = 0; i < std::ssize(chosen); ++i) {
    order.begin_step();
    for (const Kernel& kernel : *chosen[i]) {
      Launch launch = make_launch(kernel, plan, plan.steps[i].lane * lane_workspace_bytes);
      if (launch.blocks == 0) continue;
      launch.sizes.insert(launch.sizes.end(),
                          {std::ssize(sites) + 1, std::ssize(sequence->launches)});
      for (const auto& [origin, extent] : kernel.recipe.sites)
        sites.push_back({origin, extent.evaluate(plan.symbols)});
      sequence->positions.push_back(order.add_launch());
      sequence->launches.push_back(std::move(launch));
    }
  }
  for (const ir::Buffer& buffer : program_.buffers) {
    if (buffer.kind == ir::Buffer::Kind::input) sequence->inputs_read.push_back(buffer.slot);
  }
  static std::atomic<uint64_t> sequences_made = 0;
  sequence->identity = key_of(++sequences_made);
  sequence->kernels = key_of_kernels(*sequence);
  sequence->step_count = plan.steps.size();
  sequence->slice_ends = cut_into_slices(program_, plan, *sequence);
  sequence->sites = std::make_shared<Sequence::Sites>(std::move(sites));
  sequence->arena_bytes = plan.arena_bytes;
  sequence->workspace_bytes = plan.lanes * lane_workspace_bytes;
  sequence->overlaps = target_.compute_capability >= 90;
  return sequence;
}

Executable::Choice Executable::choose(const plan::PlannedStep& planned) const {
  const Generator& generator = *generators_[planned.step];
  const int variant = options_.choose_variant ? options_.choose_variant(generator, planned)
                                              : generator.choose_variant(planned);
  return {planned.step, variant, needs_wide_index(planned)};
}

// The lock is not held while compiling, so calls whose kernels are ready go on.
std::vector<const Executable::Kernels*> Executable::kernels_for(
    const std::vector<Choice>& choices) const {
  std::vector<const Kernels*> found(choices.size());
  std::vector<size_t> missing;
  {
    const std::scoped_lock lock(mutex_);
    for (size_t i = 0; i < choices.size(); ++i) {
      const auto entry = kernels_.find(choices[i]);
      entry == kernels_.end() ? missing.push_back(i) : void(found[i] = &entry->second);
    }
  }
  if (missing.empty()) return found;
  for_each_in_parallel(missing.size(), [&](size_t job) {
    const size_t i = missing[job];
    Kernels built = build(choices[i]);
    const std::scoped_lock lock(mutex_);
    found[i] = &kernels_.try_emplace(choices[i], std::move(built)).first->second;
  });
  return found;
}

Executable::Kernels Executable::build(const Choice& choice) const {
  const auto [step, variant, wide_index] = choice;
  Kernels kernels;
  for (Recipe& recipe : generators_[step]->generate(variant, wide_index)) {
    Kernel& kernel = kernels.emplace_back();
    kernel.constants = upload_constants(recipe);
    kernel.function = load_kernel(model_.gpu, recipe, target_, options_.cache_folder);
    recipe.source = {};
    kernel.recipe = std::move(recipe);
  }
  return kernels;
}

std::vector<CUdeviceptr> Executable::upload_constants(const Recipe& recipe) const {
  std::vector<CUdeviceptr> addresses;
  addresses.reserve(recipe.maps.size() + recipe.pointers.size());
  for (const TensorMapSpec& map : recipe.maps) addresses.push_back(upload(map.place));
  for (const Place& place : recipe.pointers) addresses.push_back(upload(place));
  return addresses;
}

CUdeviceptr Executable::upload(const Place& place) const {
  const bool in_buffer = place.kind == Place::Kind::buffer &&
                         program_.buffers[place.buffer].kind == ir::Buffer::Kind::constant;
  if (!in_buffer && place.kind != Place::Kind::constant) return 0;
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

Launch Executable::make_launch(const Kernel& kernel, const plan::Plan& plan,
                               size_t workspace_offset) const {
  const Recipe& recipe = kernel.recipe;
  const SymbolValues symbols = plan.symbols;
  auto constant = kernel.constants.begin();
  const auto locate = [&](const Place& place) -> Address {
    const CUdeviceptr offset = *constant++ + place.byte_offset.evaluate(symbols);
    if (place.kind == Place::Kind::status) return {Address::kStatus, 0};
    if (place.kind == Place::Kind::times) return {Address::kTimes, 0};
    if (place.kind == Place::Kind::workspace)
      return {Address::kWorkspace, workspace_offset + offset};
    if (place.kind == Place::Kind::constant) return {Address::kAbsolute, offset};
    switch (const ir::Buffer& buffer = program_.buffers[place.buffer]; buffer.kind) {
      case ir::Buffer::Kind::input: return {Address::input_base(buffer.slot), offset};
      case ir::Buffer::Kind::output: return {Address::output_base(buffer.slot), offset};
      case ir::Buffer::Kind::scratch:
        return {Address::kArena, plan.buffers[place.buffer].offset + offset};
      default: return {Address::kAbsolute, offset};
    }
  };

  const int64_t blocks = recipe.blocks.evaluate(symbols);
  if (blocks > std::numeric_limits<int>::max()) {
    fail(ErrorKind::out_of_memory, "{} needs {} blocks, more than a GPU can launch", recipe.name,
         blocks);
  }
  Launch launch{kernel.function,
                static_cast<unsigned>(blocks),
                static_cast<unsigned>(recipe.threads),
                static_cast<unsigned>(recipe.shared_bytes),
                {},
                {},
                evaluate(recipe.sizes, symbols)};
  for (const TensorMapSpec& map : recipe.maps) {
    launch.maps.push_back({locate(map.place),
                           map.dtype,
                           evaluate_as<cuuint64_t>(map.shape, symbols),
                           evaluate_as<cuuint64_t>(map.byte_strides, symbols),
                           static_cast<cuuint32_t>(map.box_lines),
                           {map.window_strides.begin(), map.window_strides.end()},
                           evaluate_as<int>(map.first_window, symbols),
                           evaluate_as<int>(map.last_window, symbols)});
  }
  for (const Place& place : recipe.pointers) launch.pointers.push_back(locate(place));
  return launch;
}

}  // namespace headrace::cuda
