#include "runtime/program_cache.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace headrace::runtime {
namespace {

constexpr size_t kMostPrograms = 32;
constexpr size_t kMostPlans = 64;

}  // namespace

CompiledSegment::CompiledSegment(Compiler& compiler, ops::Segment segment)
    : compiler_(compiler),
      symbols_(std::move(segment.symbols)),
      outputs_(std::move(segment.outputs)),
      next_(segment.next ? std::make_unique<ProgramCache>(compiler, *std::move(segment.next))
                         : nullptr),
      plans_(kMostPlans) {
  if (compiler.backend != nullptr) {
    std::vector<ir::Value> computed = outputs_;
    std::erase_if(computed, [&](const ir::Value& output) { return passes_on(output); });
    program_ = passes::compile(std::move(computed), compiler.target);
    executable_ = compiler.backend->compile(program_);
  }
  ++compiler.programs_compiled;
}

CompiledSegment::~CompiledSegment() = default;

std::shared_ptr<const ReadyPlan> CompiledSegment::plan_for(SymbolValues symbols) {
  const Key key = digest({reinterpret_cast<const char*>(symbols.data()), symbols.size_bytes()});
  if (const std::scoped_lock lock(mutex_); const auto* found = plans_.find(key)) return *found;

  const auto ready = std::make_shared<ReadyPlan>();
  ready->plan = plan::make_plan(program_, symbols, compiler_.backend->lanes());
  plan::check_plan(program_, ready->plan);
  for (const ir::Value& output : outputs_)
    ready->output_shapes.push_back(evaluate(output.shape(), symbols));
  ready->prepared = executable_->prepare(ready->plan);
  ++compiler_.plans_made;
  const std::scoped_lock lock(mutex_);
  return plans_.insert(key, ready);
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
  std::shared_ptr<CompiledSegment> segment;
  try {
    segment = std::make_shared<CompiledSegment>(compiler_, compiler_.model.lower(start_, symbols));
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
