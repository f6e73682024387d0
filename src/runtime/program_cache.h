// The compiled forms of a model. They make a tree: a ProgramCache holds the Programs that start at
// one point of the model, and each Program that ends early holds the Junction of those that follow.
#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "base/lru_cache.h"
#include "lower/lower.h"
#include "passes/compile.h"
#include "plan/backend.h"
#include "plan/planner.h"

namespace headrace::runtime {

/// What all Programs of a model are compiled with.
struct Compiler {
  const lower::Lowering& model;
  plan::Backend* backend;  ///< Null for the reference.
  Device device;
  DType precision = DType::f32;
  std::atomic<int64_t> programs_compiled = 0;
  std::atomic<int64_t> plans_made = 0;
};

/// A model cannot be lowered for the shapes of a call.
struct ShapeError : Error {
  explicit ShapeError(const Error& cause) : Error(cause) {}
};

struct ReadyPlan {
  Key key;          ///< Of its symbols.
  plan::Plan plan;  ///< Kept only for the CPU, whose kernels refer to it.
  bool has_steps = false;
  std::vector<std::vector<int64_t>> output_shapes;
  std::unique_ptr<plan::Prepared> prepared;
};

class ProgramCache;

/// A point where tensors join a graph's walk. It has Programs for each set of their types and
/// ranks.
class Junction {
 public:
  Junction(Compiler& compiler, lower::Frontier start)
      : compiler_(compiler), start_(std::move(start)) {}

  const onnx::Graph& graph() const { return *start_.graph; }
  std::shared_ptr<ProgramCache> programs_for(std::vector<lower::Arrival> arrivals);

 private:
  Compiler& compiler_;
  lower::Frontier start_;
  std::mutex mutex_;
  /// The latest used is first.
  std::list<std::pair<std::vector<lower::Arrival>, std::shared_ptr<ProgramCache>>> caches_;
};

/// One segment, compiled for every call that passes its guards.
class CompiledSegment {
 public:
  CompiledSegment(Compiler& compiler, lower::Segment segment,
                  const std::optional<passes::Padding>& padding);
  CompiledSegment(const CompiledSegment&) = delete;
  CompiledSegment& operator=(const CompiledSegment&) = delete;
  ~CompiledSegment();

  bool admits(SymbolValues symbols) const { return lowered_.symbols->admit(symbols); }
  const lower::Segment& lowered() const { return lowered_; }

  /// Which of the graph's outputs is just what `slot` holds; -1 if none is.
  int output_in_slot(size_t slot) const;

  bool is_reference() const { return compiler_.backend == nullptr; }
  const ir::Program& program() const { return program_; }
  plan::Plan make_plan(SymbolValues symbols) const;
  /// A new one is not cached until it is given to `keep`. That drops an old one, which a call does
  /// better once the GPU is busy.
  std::shared_ptr<const ReadyPlan> plan_for(SymbolValues symbols);
  void keep(const std::shared_ptr<const ReadyPlan>& ready);
  /// If sizes have been growing evenly up to these, as a decoder's do, makes the next Plan.
  void plan_ahead(SymbolValues symbols);

  /// Null if this segment gives the graph's outputs.
  Junction* next() const { return next_.get(); }
  /// The start of the opaque step's subgraph, if it has one.
  Junction* body() const { return body_.get(); }

  /// Whether a loop's counter enters the body as a size, and not as data.
  bool counts_by_size() const { return counts_by_size_; }
  void count_by_size() { counts_by_size_ = true; }

 private:
  Compiler& compiler_;
  lower::Segment lowered_;
  std::unique_ptr<Junction> next_;
  std::unique_ptr<Junction> body_;
  std::atomic<bool> counts_by_size_ = false;
  ir::Program program_;
  plan::Planner planner_;
  std::unique_ptr<plan::Executable> executable_;
  std::mutex mutex_;
  LruCache<std::shared_ptr<const ReadyPlan>> plans_;
  std::vector<int64_t> last_symbols_;
  std::vector<int64_t> expected_symbols_;
};

class ProgramCache {
 public:
  /// With `mask_slot`, the start has the tables of runtime/padding.h for that input.
  ProgramCache(Compiler& compiler, lower::Frontier start,
               std::optional<int> mask_slot = std::nullopt)
      : compiler_(compiler), start_(std::move(start)), mask_slot_(mask_slot) {}

  std::shared_ptr<CompiledSegment> find_or_compile(SymbolValues symbols);

 private:
  std::shared_ptr<CompiledSegment> find(SymbolValues symbols);

  Compiler& compiler_;
  lower::Frontier start_;
  std::optional<int> mask_slot_;
  std::mutex compiling_;  ///< Held for long, so calls that need no compiling never take it.
  std::mutex mutex_;
  std::list<std::shared_ptr<CompiledSegment>> segments_;  ///< The latest used is first.
};

}  // namespace headrace::runtime
