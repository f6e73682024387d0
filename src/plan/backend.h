// What a device must provide. A back end sees Programs and Plans, never ONNX.
//
//   Backend      one for each loaded model; owns its weights and scratch memory
//   Executable   one for each Program; owns its kernels
//   Prepared     one for each Plan; the choices that depend on sizes
//   WorkQueue    one for each call; a queue of work on the device
//
// All but a WorkQueue are shared between threads. A Backend outlives the others.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "headrace/session.h"
#include "ir/program.h"
#include "ir/target.h"
#include "plan/cancellation.h"
#include "plan/plan.h"

namespace headrace::plan {

/// A base for objects that are only held by pointer.
class Interface {
 public:
  Interface() = default;
  Interface(const Interface&) = delete;
  Interface& operator=(const Interface&) = delete;
  virtual ~Interface() = default;
};

/// Whether a call takes slower kernels that are at hand, rather than wait for the compiler.
enum class Haste : uint8_t { none, stand_by };

class Prepared : public Interface {
 public:
  /// Whether preparing its Plan again, with that haste, would give faster kernels.
  virtual bool can_be_bettered(Haste /*haste*/) const { return false; }
};

class Executable : public Interface {
 public:
  /// `plan` outlives the result.
  virtual std::unique_ptr<Prepared> prepare(const Plan& plan) const = 0;

  /// The same, but where it can with kernels that earlier Plans have loaded, while those that suit
  /// this one are compiled on other threads.
  virtual std::unique_ptr<Prepared> prepare_with_stand_bys(const Plan& plan) const {
    return prepare(plan);
  }

  /// `base` with the steps of a `Reviser`'s Plan in place of its own; both outlive the result. Null
  /// if the back end cannot do that.
  virtual std::unique_ptr<Prepared> revise(const Prepared& /*base*/,
                                           const Plan& /*revision*/) const {
    return nullptr;
  }

  /// As `WeightStore::derived_bytes`. It may grow with each Plan.
  virtual size_t derived_bytes() const { return 0; }
};

struct QueueOptions {
  std::optional<Stream> stream = std::nullopt;
  bool waits = true;  ///< Whether the call will end with `wait`, and not with `detach`.
  Cancellation cancellation = {};
};

/// In microseconds, from the start of a Plan's first step.
struct StepTime {
  double start = 0;
  double duration = 0;
};

/// Work is done in the order given, perhaps later. Tensors lie on the host or on the back end's
/// device. Those of the caller must outlive the work; those from `allocate` need not.
class WorkQueue : public Interface {
 public:
  using Tensors = std::span<const Tensor>;

  virtual Tensor allocate(DType dtype, std::vector<int64_t> shape) = 0;

  /// Tensors are indexed by `Buffer::slot`. No output overlaps an input, except as
  /// `find_shared_bindings` allows.
  virtual void run(const Prepared& prepared, Tensors inputs, Tensors outputs) = 0;

  /// Runs and waits. Returns a time for each of the Plan's steps.
  virtual std::vector<StepTime> run_timed(const Prepared& prepared, Tensors inputs,
                                          Tensors outputs) = 0;

  /// The tensors have the same size, and overlap only if both are on the host.
  virtual void copy(const Tensor& source, const Tensor& target) = 0;

  /// Lets foreign code add work of its own.
  virtual void enqueue(const std::function<void(Stream)>& work) { work(nullptr); }

  /// Until the work so far is done. Throws if it met an index out of range.
  virtual void wait() {}

  /// Leaves the work to finish by itself, keeping `used` until then. Null if it has finished.
  virtual std::shared_ptr<EnqueuedRun::Completion> detach(Tensors /*used*/) { return nullptr; }

  /// Whether the work goes into the caller's CUDA graph, and so cannot be waited for.
  virtual bool is_captured() const { return false; }
};

class Backend : public Interface {
 public:
  /// `program` outlives the result.
  virtual std::unique_ptr<Executable> compile(const ir::Program& program) = 0;
  virtual std::unique_ptr<WorkQueue> open_queue(const QueueOptions& options) = 0;

  /// What the passes make its Programs for, and what its Plans are made by.
  virtual ir::Target target() const = 0;
  virtual CostModel costs() const = 0;

  virtual MemoryUsage memory() const = 0;
  virtual void release_memory() = 0;
};

}  // namespace headrace::plan

/// As the methods of `EnqueuedRun`. Any thread may use one.
class headrace::EnqueuedRun::Completion : public plan::Interface {
 public:
  virtual bool is_done() = 0;
  virtual void wait() = 0;
  virtual void order_before(Stream stream) = 0;
};
