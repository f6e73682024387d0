// What a device must provide. A back end sees Programs and Plans, never ONNX.
//
//   Backend      one for each loaded model; owns its weights
//   Executable   one for each Program; owns its kernels
//   Prepared     one for each Plan; the choices that depend on sizes
//   Context      one for each concurrent call; owns its scratch memory
//
// All but a Context are shared between threads. Each outlives those listed below it, except that
// Contexts outlive Executables.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "headrace/tensor.h"
#include "ir/program.h"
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

class Prepared : public Interface {};

class Executable : public Interface {
 public:
  /// `plan` outlives the result.
  virtual std::unique_ptr<Prepared> prepare(const Plan& plan) const = 0;
};

class Context : public Interface {
 public:
  /// Runs a Plan and waits for it. Tensors are indexed by `Buffer::slot`, and lie on the host or on
  /// the back end's device. No output overlaps an input.
  virtual void run(const Prepared& prepared, std::span<const Tensor> inputs,
                   std::span<const Tensor> outputs) = 0;
};

class Backend : public Interface {
 public:
  /// `program` outlives the result.
  virtual std::unique_ptr<Executable> compile(const ir::Program& program) = 0;
  virtual std::unique_ptr<Context> make_context() = 0;

  /// Memory held by weights in the forms that kernels read.
  virtual size_t weight_bytes() const = 0;
};

}  // namespace headrace::plan
