#include "runtime/compiled_segment.h"

#include <algorithm>
#include <utility>

#include "ir/walk.h"
#include "plan/shared_bindings.h"

namespace headrace::runtime {
namespace {

// What things take on the heap, measured on transformers and convolutional networks.
constexpr size_t kBytesPerSegment = 4096;
constexpr size_t kBytesPerValue = 500;
constexpr size_t kBytesPerStep = 2000;
constexpr size_t kBytesPerHandover = 500;  // An import or an export.
constexpr size_t kBytesPerPlan = 1000;
constexpr size_t kBytesPerCpuKernel = 1500;
constexpr size_t kBytesPerGpuLaunch = 150;

size_t estimated_bytes(const lower::Segment& segment, const ir::Program& program) {
  std::vector<ir::Value> roots = segment.computed;
  roots.insert(roots.end(), segment.results.begin(), segment.results.end());
  for (const lower::Export& exported : segment.exports) roots.push_back(exported.form->value);
  for (const ir::Buffer& buffer : program.buffers) roots.push_back(buffer.value);

  size_t bytes = kBytesPerSegment + kBytesPerStep * program.steps.size() +
                 kBytesPerHandover * (segment.imports.size() + segment.exports.size());
  ir::walk(roots, [&](const ir::Value& value) {
    bytes += kBytesPerValue;
    const auto* constant = value.as<ir::Constant>();
    if (constant != nullptr && !constant->is_weight && is_plain(value.dtype()))
      bytes += value.element_count().sample() * size_of(value.dtype());
  });
  return bytes;
}

/// Without the inputs that results are assembled from, as those are read after the Program has run.
std::vector<int> safe_shared_bindings(const lower::Segment& segment, const ir::Program& program) {
  std::vector<int> inputs = plan::find_shared_bindings(program);
  if (std::ranges::all_of(inputs, [](int slot) { return slot < 0; })) return {};
  ir::walk(segment.results, [&](const ir::Value& value) {
    if (const auto* slot = value.as<ir::Input>()) std::ranges::replace(inputs, slot->index, -1);
  });
  return inputs;
}

// A GPU's Plans are small, and beside its calls take long to make.
size_t most_plans(Device device, const ir::Program& program) {
  constexpr size_t kLeast = 64;
  constexpr size_t kMost = 512;
  constexpr size_t kStepsInAll = 50'000;
  if (device == Device::cpu()) return kLeast;
  return std::clamp(kStepsInAll / (program.steps.size() + 1), kLeast, kMost);
}

std::vector<std::vector<int64_t>> output_shapes(const lower::Segment& lowered,
                                                SymbolValues symbols) {
  std::vector<std::vector<int64_t>> shapes;
  shapes.reserve(lowered.computed.size());
  for (const ir::Value& output : lowered.computed)
    shapes.push_back(evaluate(output.shape(), symbols));
  return shapes;
}

// Its stand-bys would be several times slower, and the tokens that it picks would depend on how
// soon the compiler ends.
bool generates_text(const ir::Program& program) {
  return std::ranges::any_of(program.steps, [](const ir::Step& step) {
    return step.appends_to_cache() || step.core.is<ir::Append>();
  });
}

bool fills_the_device(const plan::Plan& plan, const plan::CostModel& costs) {
  double microseconds = 0;
  for (int i = 0; i < std::ssize(plan.steps); ++i) microseconds += plan.microseconds(i);
  return microseconds >= 2 * costs.saturating_microseconds * static_cast<double>(plan.steps.size());
}

}  // namespace

CompiledSegment::CompiledSegment(Compiler& compiler, lower::Segment segment,
                                 const std::optional<passes::Padding>& padding)
    : compiler_(compiler),
      lowered_(std::move(segment)),
      next_key_(lowered_.next ? lowered_.next->key() : Key{}),
      body_key_(lowered_.body ? lowered_.body->start.key() : Key{}),
      program_(compiler.backend != nullptr
                   ? passes::compile(lowered_.computed, compiler.backend->target(),
                                     {compiler.precision, padding})
                   : ir::Program()),
      planner_(program_),
      may_stand_by_(compiler.may_stand_by && !generates_text(program_)),
      shared_bindings_(safe_shared_bindings(lowered_, program_)),
      own_bytes_(estimated_bytes(lowered_, program_)),
      charge_(compiler.budget, own_bytes_),
      plans_(most_plans(compiler.device, program_)) {
  for (int i = static_cast<int>(lowered_.results.size()) - 1; i >= 0; --i) {
    const auto* slot = lowered_.results[i].as<ir::Input>();
    if (slot == nullptr) continue;
    if (slot->index >= std::ssize(output_by_slot_)) output_by_slot_.resize(slot->index + 1, -1);
    output_by_slot_[slot->index] = i;
  }
  if (compiler.backend != nullptr) {
    executable_ = compiler.backend->compile(program_);
    charge_.resize(own_bytes_ + executable_->derived_bytes());
  }
  if (compiler.device == Device::cpu()) reviser_.emplace(program_);
  ++compiler.programs_compiled;
}

CompiledSegment::~CompiledSegment() = default;

int CompiledSegment::output_in_slot(size_t slot) const {
  return slot < output_by_slot_.size() ? output_by_slot_[slot] : -1;
}

plan::Plan CompiledSegment::make_plan(SymbolValues symbols) const {
  return planner_.plan(symbols, compiler_.backend->costs());
}

std::shared_ptr<const ReadyPlan> CompiledSegment::plan_for(SymbolValues symbols,
                                                           plan::Haste haste) {
  if (!may_stand_by_) haste = plan::Haste::none;

  const Key key = digest({reinterpret_cast<const char*>(symbols.data()), symbols.size_bytes()});
  if (const std::scoped_lock lock(mutex_); const auto* found = plans_.find(key)) {
    (*found)->charge.touch();
    if (!(*found)->prepared->can_be_bettered(haste)) return *found;
    plans_.erase(key);
  }

  if (auto revised = revised_plan(symbols, key)) return revised;

  const bool is_on_cpu = compiler_.device == Device::cpu();
  const size_t step_bytes = is_on_cpu ? kBytesPerCpuKernel : kBytesPerGpuLaunch;
  const auto ready = std::make_shared<ReadyPlan>(
      compiler_.budget, kBytesPerPlan + symbols.size_bytes() + step_bytes * program_.steps.size());
  ready->key = key;
  ready->plan = make_plan(symbols);
  ready->has_steps = !ready->plan.steps.empty();
  plan::check_plan(program_, ready->plan);
  ready->output_shapes = output_shapes(lowered_, symbols);
  ready->prepared = haste == plan::Haste::none ? executable_->prepare(ready->plan)
                                               : executable_->prepare_with_stand_bys(ready->plan);
  if (!is_on_cpu) ready->plan = {};
  charge_.resize(own_bytes_ + executable_->derived_bytes());
  ++compiler_.plans_made;
  return ready;
}

std::shared_ptr<const ReadyPlan> CompiledSegment::revised_plan(SymbolValues symbols, Key key) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const ReadyPlan> base = latest_base_.lock();
  lock.unlock();
  std::optional<plan::Plan> revision =
      base && reviser_ ? reviser_->revise(base->plan, symbols) : std::nullopt;
  if (!revision) return nullptr;
  const size_t step_bytes =
      sizeof(void*) * program_.steps.size() + kBytesPerCpuKernel * revision->steps.size();
  const auto ready = std::make_shared<ReadyPlan>(compiler_.budget,
                                                 kBytesPerPlan + symbols.size_bytes() + step_bytes);
  base->charge.touch();
  ready->base = base;
  ready->key = key;
  ready->plan = *std::move(revision);
  ready->has_steps = base->has_steps;
  ready->output_shapes = output_shapes(lowered_, symbols);
  ready->prepared = executable_->revise(*base->prepared, ready->plan);
  return ready->prepared ? ready : nullptr;
}

void CompiledSegment::keep(const std::shared_ptr<const ReadyPlan>& ready) {
  const std::scoped_lock lock(mutex_);
  plans_.insert(ready->key, ready);
  latest_base_ = ready->base ? ready->base : ready;
}

void CompiledSegment::load_stand_bys(std::span<const std::vector<int64_t>> guesses) {
  if (!may_stand_by_) return;
  std::optional<plan::Plan> plan;
  for (const std::vector<int64_t>& guess : guesses) {
    const std::vector<int64_t> symbols = lowered_.symbols->complete(guess);
    if (!lowered_.symbols->admit(symbols)) break;
    plan = make_plan(symbols);
    if (fills_the_device(*plan, compiler_.backend->costs())) break;
  }
  if (plan) executable_->prepare(*plan);
}

void CompiledSegment::plan_ahead(SymbolValues symbols) {
  constexpr int64_t kMostGrowth = 8;  // Larger steps soon need kernels that nobody may ask for.
  std::vector<int64_t> next;
  {
    const std::scoped_lock lock(mutex_);
    if (std::ranges::equal(symbols, last_symbols_)) return;
    const bool was_expected = std::ranges::equal(symbols, expected_symbols_);
    expected_symbols_.clear();
    for (size_t i = 0; i < last_symbols_.size(); ++i) {
      const int64_t last = last_symbols_[i];
      const int64_t now = symbols[i];
      const bool grows_slowly = last >= 0 && now >= last && now - last <= kMostGrowth;
      if (!grows_slowly || now > kSizeBounds.highest / 2) break;
      expected_symbols_.push_back(2 * now - last);
    }
    last_symbols_.assign(symbols.begin(), symbols.end());
    if (!was_expected || expected_symbols_.size() != symbols.size()) return;
    next = expected_symbols_;
  }
  try {
    if (lowered_.symbols->admit(next)) keep(plan_for(next, plan::Haste::stand_by));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a call with those sizes reports it.
  }
}

void CompiledSegment::list_plan_charges(std::vector<std::pair<uint64_t, size_t>>& charges) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, ready] : plans_)
    charges.emplace_back(ready->charge.last_call(), ready->charge.bytes());
}

void CompiledSegment::evict_plans_before(uint64_t call, Evicted& evicted) {
  const std::scoped_lock lock(mutex_);
  while (!plans_.empty() && plans_.oldest()->charge.last_call() < call)
    evicted.push_back(plans_.take_oldest());
}

}  // namespace headrace::runtime
