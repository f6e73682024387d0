// The compiled forms of a model. They make a tree: a ProgramCache holds the Programs that start at
// one point of the model, and each Program that ends early holds the cache of those that follow it.
#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "base/lru_cache.h"
#include "ops/lower.h"
#include "passes/compile.h"
#include "plan/backend.h"

namespace headrace::runtime {

/// What all Programs of a model are compiled with.
struct Compiler {
  const ops::Lowering& model;
  plan::Backend* backend;  ///< Null for the reference.
  passes::Target target;
  std::atomic<int64_t> programs_compiled = 0;
  std::atomic<int64_t> plans_made = 0;
};

/// A model cannot be lowered for the shapes of a call.
struct ShapeError : Error {
  explicit ShapeError(const Error& cause) : Error(cause) {}
};

struct ReadyPlan {
  plan::Plan plan;
  std::vector<std::vector<int64_t>> output_shapes;
  std::unique_ptr<plan::Prepared> prepared;
};

class ProgramCache;

/// One segment, compiled for every call that passes its guards.
class CompiledSegment {
 public:
  CompiledSegment(Compiler& compiler, ops::Segment segment);
  CompiledSegment(const CompiledSegment&) = delete;
  CompiledSegment& operator=(const CompiledSegment&) = delete;
  ~CompiledSegment();

  bool admits(SymbolValues symbols) const { return symbols_->admit(symbols); }

  /// As `ops::Segment::outputs`.
  const std::vector<ir::Value>& outputs() const { return outputs_; }

  /// Whether an output is an input that the next segment takes as it is. The Program has the rest.
  bool passes_on(const ir::Value& output) const { return next_ && output.is<ir::Input>(); }

  bool is_reference() const { return compiler_.backend == nullptr; }
  const ir::Program& program() const { return program_; }
  std::shared_ptr<const ReadyPlan> plan_for(SymbolValues symbols);

  /// Null if this segment gives the model's outputs.
  ProgramCache* next() const { return next_.get(); }

 private:
  Compiler& compiler_;
  std::shared_ptr<const Symbols> symbols_;
  std::vector<ir::Value> outputs_;
  std::unique_ptr<ProgramCache> next_;
  ir::Program program_;
  std::unique_ptr<plan::Executable> executable_;
  std::mutex mutex_;
  LruCache<std::shared_ptr<const ReadyPlan>> plans_;
};

class ProgramCache {
 public:
  ProgramCache(Compiler& compiler, ops::Frontier start)
      : compiler_(compiler), start_(std::move(start)) {}

  std::shared_ptr<CompiledSegment> find_or_compile(SymbolValues symbols);

  /// The node that the segment before ended for.
  std::string first_node() const { return to_string(*start_.tasks.back().node); }

 private:
  std::shared_ptr<CompiledSegment> find(SymbolValues symbols);

  Compiler& compiler_;
  ops::Frontier start_;
  std::mutex compiling_;  ///< Held for long, so calls that need no compiling never take it.
  std::mutex mutex_;
  std::list<std::shared_ptr<CompiledSegment>> segments_;  ///< The latest used is first.
};

}  // namespace headrace::runtime
