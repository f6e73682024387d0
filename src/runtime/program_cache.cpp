#include "runtime/program_cache.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "runtime/devices.h"
#include "runtime/padding.h"

namespace headrace::runtime {
namespace {

constexpr size_t kMostPrograms = 32;
constexpr size_t kMostRankCombinations = 16;

// Beside a GPU's calls, making a Plan takes long, and the Plan takes some 100 bytes a step.
size_t most_plans(Device device, const ir::Program& program) {
  constexpr size_t kFewestPlans = 64;
  constexpr size_t kMostPlans = 512;
  constexpr size_t kStepsInAllPlans = 50'000;
  if (device == Device::cpu()) return kFewestPlans;
  return std::clamp(kStepsInAllPlans / (program.steps.size() + 1), kFewestPlans, kMostPlans);
}

}  // namespace

std::shared_ptr<ProgramCache> Junction::programs_for(std::vector<lower::Arrival> arrivals) {
  const std::scoped_lock lock(mutex_);
  const auto found =
      std::ranges::find_if(caches_, [&](const auto& entry) { return entry.first == arrivals; });
  if (found != caches_.end()) {
    caches_.splice(caches_.begin(), caches_, found);
  } else {
    auto cache = std::make_shared<ProgramCache>(compiler_, start_.joined_by(arrivals));
    caches_.emplace_front(std::move(arrivals), std::move(cache));
    if (caches_.size() > kMostRankCombinations) caches_.pop_back();
  }
  return caches_.front().second;
}

CompiledSegment::CompiledSegment(Compiler& compiler, lower::Segment segment,
                                 const std::optional<passes::Padding>& padding)
    : compiler_(compiler),
      lowered_(std::move(segment)),
      program_(compiler.backend != nullptr
                   ? passes::compile(lowered_.computed, compiler.backend->target(),
                                     {compiler.precision, padding})
                   : ir::Program()),
      planner_(program_),
      plans_(most_plans(compiler.device, program_)) {
  if (lowered_.next) next_ = std::make_unique<Junction>(compiler, *std::move(lowered_.next));
  if (lowered_.body) body_ = std::make_unique<Junction>(compiler, std::move(lowered_.body->start));
  if (compiler.backend != nullptr) executable_ = compiler.backend->compile(program_);
  ++compiler.programs_compiled;
}

CompiledSegment::~CompiledSegment() = default;

int CompiledSegment::output_in_slot(size_t slot) const {
  const auto found = std::ranges::find_if(lowered_.results, [&](const ir::Value& result) {
    return result.is<ir::Input>() && std::cmp_equal(result.as<ir::Input>()->index, slot);
  });
  return found == lowered_.results.end() ? -1 : static_cast<int>(found - lowered_.results.begin());
}

plan::Plan CompiledSegment::make_plan(SymbolValues symbols) const {
  return planner_.plan(symbols, compiler_.backend->costs());
}

std::shared_ptr<const ReadyPlan> CompiledSegment::plan_for(SymbolValues symbols) {
  const Key key = digest({reinterpret_cast<const char*>(symbols.data()), symbols.size_bytes()});
  if (const std::scoped_lock lock(mutex_); const auto* found = plans_.find(key)) return *found;

  const auto ready = std::make_shared<ReadyPlan>();
  ready->key = key;
  ready->plan = make_plan(symbols);
  ready->has_steps = !ready->plan.steps.empty();
  plan::check_plan(program_, ready->plan);
  for (const ir::Value& output : lowered_.computed)
    ready->output_shapes.push_back(evaluate(output.shape(), symbols));
  ready->prepared = executable_->prepare(ready->plan);
  if (compiler_.device != Device::cpu()) ready->plan = {};
  ++compiler_.plans_made;
  return ready;
}

void CompiledSegment::keep(const std::shared_ptr<const ReadyPlan>& ready) {
  const std::scoped_lock lock(mutex_);
  plans_.insert(ready->key, ready);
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
    if (admits(next)) keep(plan_for(next));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a call with those sizes reports it.
  }
}

std::shared_ptr<CompiledSegment> ProgramCache::find(SymbolValues symbols) {
  const std::scoped_lock lock(mutex_);
  const auto found =
      std::ranges::find_if(segments_, [&](const auto& s) { return s->admits(symbols); });
  if (found == segments_.end()) return nullptr;
  segments_.splice(segments_.begin(), segments_, found);
  return segments_.front();
}

std::shared_ptr<CompiledSegment> ProgramCache::find_or_compile(SymbolValues symbols) {
  if (auto found = find(symbols)) return found;
  const std::scoped_lock compiling(compiling_);
  if (auto found = find(symbols)) return found;
  const TraceRange range("headrace compile");
  std::shared_ptr<CompiledSegment> segment;
  try {
    lower::Segment lowered = compiler_.model.lower(start_, symbols);
    std::optional<passes::Padding> padding;
    if (mask_slot_) padding = padding_of(start_, *lowered.symbols, *mask_slot_);
    segment = std::make_shared<CompiledSegment>(compiler_, std::move(lowered), padding);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::invalid_argument) throw ShapeError(error);
    throw;
  }
  const std::scoped_lock lock(mutex_);
  segments_.push_front(segment);
  if (segments_.size() > kMostPrograms) segments_.pop_back();
  return segment;
}

}  // namespace headrace::runtime
