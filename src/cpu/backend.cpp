#include "cpu/backend.h"

#include <vector>

#include "base/dtype.h"
#include "cpu/kernel.h"
#include "cpu/simd/routines.h"

namespace headrace::cpu {
namespace {

using BufferKind = ir::Buffer::Kind;

bool computes_in_float32(const ir::Step& step) {
  return accumulation_type(step.core.dtype()) == DType::f32;
}

std::unique_ptr<Kernel> make_kernel(const Setup& setup) {
  const ir::Value& core = setup.step.core;
  if (core.is<ir::Map>()) return make_elementwise(setup);
  if (core.is<ir::Concat>()) return make_concat(setup);
  if (core.is<ir::Reduce>()) return make_reduce(setup);
  if (core.is<ir::Scan>()) return make_scan(setup);
  if (core.is<ir::ArgSort>()) return make_argsort(setup);
  if (core.is<ir::Scatter>()) return make_scatter(setup);
  if (!computes_in_float32(setup.step)) {
    return core.is<ir::MatMul>() ? make_plain_matmul(setup) : make_for_rare_type(setup);
  }
  if (core.is<ir::Normalize>()) return make_normalize(setup);
  if (core.is<ir::MatMul>()) return make_matmul(setup);
  if (core.is<ir::Conv>()) return make_convolution(setup);
  if (core.is<ir::Pool>()) return make_pool(setup);
  expect(core.is<ir::Attention>(), "a primitive that a step can have");
  return make_attention(setup);
}

/// Returns whether the step's kernel keeps operand 1 in a form of its own.
bool pack_weights(const ir::Step& step, plan::WeightStore& weights) {
  if (!computes_in_float32(step) || step.core.element_count().is(0)) return false;
  if (step.core.is<ir::MatMul>()) return pack_matmul_weights(step, weights);
  return step.core.is<ir::Conv>() && pack_convolution_weights(step, weights);
}

struct Prepared final : plan::Prepared {
  Prepared(const ir::Program& program, const plan::Plan& plan, std::span<void* const> constants)
      : program(program), plan(plan), constants(constants) {}

  const ir::Program& program;
  const plan::Plan& plan;
  std::span<void* const> constants;
  std::vector<std::unique_ptr<Kernel>> kernels;
};

class Executable final : public plan::Executable {
 public:
  Executable(const ir::Program& program, plan::WeightStore& weights, ThreadPool& pool)
      : program_(program),
        weights_(weights),
        threads_(pool.threads()),
        constants_(program.buffers.size()) {
    std::vector<char> packed(program.steps.size());
    pool.for_each(std::ssize(packed), [&](int64_t i, int /*thread*/) {
      packed[i] = static_cast<char>(pack_weights(program.steps[i], weights));
    });
    for (size_t i = 0; i < packed.size(); ++i) {
      const std::vector<ir::Operand>& operands = program.steps[i].operands;
      for (size_t k = 0; k < operands.size(); ++k) {
        if (k != 1 || packed[i] == 0) find_constant(operands[k].buffer);
      }
    }
  }

  std::unique_ptr<plan::Prepared> prepare(const plan::Plan& plan) const override {
    auto prepared = std::make_unique<Prepared>(program_, plan, constants_);
    for (const plan::PlannedStep& planned : plan.steps) {
      prepared->kernels.push_back(
          make_kernel({program_.steps[planned.step], planned, plan.symbols, weights_, threads_}));
    }
    return prepared;
  }

 private:
  void find_constant(int buffer) {
    if (buffer == ir::Operand::kAddresses || program_.buffers[buffer].kind != BufferKind::constant)
      return;
    constants_[buffer] =
        weights_.get(program_.buffers[buffer].value, "dense", std::identity()).data();
  }

  const ir::Program& program_;
  plan::WeightStore& weights_;
  int threads_;
  std::vector<void*> constants_;  ///< By buffer, for those that a kernel reads as they are.
};

class Context final : public plan::Context {
 public:
  explicit Context(ThreadPool& pool) : pool_(pool), workspaces_(pool.threads()) {}

  void run(const plan::Prepared& prepared, std::span<const Tensor> inputs,
           std::span<const Tensor> outputs) override {
    const auto& ready = static_cast<const Prepared&>(prepared);
    auto* arena = arena_.get<std::byte>(static_cast<int64_t>(ready.plan.arena_bytes));
    buffers_.assign(ready.constants.begin(), ready.constants.end());
    for (size_t i = 0; i < buffers_.size(); ++i) {
      const ir::Buffer& buffer = ready.program.buffers[i];
      if (buffer.kind == BufferKind::input) buffers_[i] = inputs[buffer.slot].data();
      if (buffer.kind == BufferKind::output) buffers_[i] = outputs[buffer.slot].data();
      if (buffer.kind == BufferKind::scratch) buffers_[i] = arena + ready.plan.buffers[i].offset;
    }
    const Call call{buffers_, pool_, workspaces_, shared_};
    for (const auto& kernel : ready.kernels) kernel->run(call);
  }

 private:
  ThreadPool& pool_;
  Scratch arena_;
  std::vector<void*> buffers_;
  std::vector<Workspace> workspaces_;
  Workspace shared_;
};

class Backend final : public plan::Backend {
 public:
  explicit Backend(int threads) : pool_(threads) {}

  std::unique_ptr<plan::Executable> compile(const ir::Program& program) override {
    return std::make_unique<Executable>(program, weights_, pool_);
  }
  std::unique_ptr<plan::Context> make_context() override {
    return std::make_unique<Context>(pool_);
  }
  size_t weight_bytes() const override { return weights_.byte_count(); }

 private:
  plan::WeightStore weights_;
  ThreadPool pool_;
};

}  // namespace

std::unique_ptr<plan::Backend> make_backend(int threads) {
  simd::routines();  // Refuses a bad HEADRACE_CPU_ISA now, and not in the middle of a call.
  return std::make_unique<Backend>(threads > 0 ? threads : available_threads());
}

int available_threads() { return available_cores(); }

std::string instruction_set() { return simd::routines().name; }

}  // namespace headrace::cpu
