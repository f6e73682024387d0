#include "cpu/backend.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <concepts>
#include <cstring>
#include <set>
#include <utility>
#include <variant>
#include <vector>

#include "base/dtype.h"
#include "base/overloaded.h"
#include "base/pages.h"
#include "cpu/contexts.h"
#include "cpu/kernel.h"
#include "cpu/simd/routines.h"

namespace headrace::cpu {
namespace {

using BufferKind = ir::Buffer::Kind;

bool computes_in_float32(const ir::Step& step) {
  return accumulation_type(step.core.dtype()) == DType::f32;
}

using KernelMaker = std::unique_ptr<Kernel> (*)(const Setup&);

template <class T, class... Options>
concept OneOf = (std::same_as<T, Options> || ...);

/// Leaves need no step, views become strides, and a gather is an instruction of a formula.
template <class T>
concept NeverACore = OneOf<T, ir::Input, ir::Constant, ir::Sizes, ir::Iota, ir::Gather, ir::Reshape,
                           ir::Permute, ir::Slice, ir::Broadcast>;

// There is no default case, so a new primitive does not compile until it has a kernel.
KernelMaker choose_kernel(const ir::Step& step) {
  const auto if_float32 = [&](KernelMaker fast, KernelMaker other = make_for_rare_type) {
    return computes_in_float32(step) ? fast : other;
  };
  const Overloaded choose{
      [](const NeverACore auto&) -> KernelMaker { return nullptr; },
      [](const ir::Map&) { return make_elementwise; },
      [](const ir::Concat&) { return make_concat; },
      [](const ir::Reduce&) { return make_reduce; },
      [](const ir::ArgReduce&) { return make_arg_reduce; },
      [](const ir::Compact&) { return make_compact; },
      [](const ir::Fourier&) { return make_fourier; },
      [](const ir::Distances&) { return make_distances; },
      [](const ir::Eliminate&) { return make_eliminate; },
      [](const ir::Scan&) { return make_scan; },
      [](const ir::ArgSort&) { return make_argsort; },
      [](const ir::Scatter&) { return make_scatter; },
      [](const ir::Append&) { return make_append; },
      [&](const ir::MatMul&) {
        return step.multiplies_int8() ? make_int8_gemm : if_float32(make_matmul, make_plain_matmul);
      },
      [&](const ir::Conv&) {
        return step.multiplies_int8() ? make_int8_gemm
                                      : if_float32(make_convolution, make_float64_convolution);
      },
      [](const ir::Pool&) { return make_pool; },
      [&](const ir::Resample&) { return if_float32(make_resample); },
      [&](const ir::Sample&) { return if_float32(make_sample); },
      [&](const ir::RegionPool&) { return if_float32(make_region_pool); },
      [](const ir::Normalize&) { return make_normalize; },
      [&](const ir::BlockMatMul&) { return if_float32(make_block_matmul); },
      [](const ir::GroupedMatMul&) { return make_grouped_matmul; },
      [&](const ir::Attention&) { return if_float32(make_attention); },
      [&](const ir::Recurrent&) { return if_float32(make_recurrent); },
      [&](const ir::LinearAttention&) { return if_float32(make_linear_attention); },
  };
  return std::visit(choose, step.primitive());
}

std::unique_ptr<Kernel> make_kernel(const Setup& setup) {
  const KernelMaker make = choose_kernel(setup.step);
  expect(make != nullptr, "a primitive that a step can have");
  return make(setup);
}

/// Whether operand `k` is among the weights that `pack_weights` looks at.
bool may_pack(const ir::Step& step, size_t k) {
  const ir::Value& core = step.core;
  if (core.is<ir::GroupedMatMul>()) return k >= 2;
  if (core.is<ir::BlockMatMul>()) return k >= 1 && k <= 3;
  return k == 1 && (core.is<ir::MatMul>() || core.is<ir::Conv>() || core.is<ir::Recurrent>());
}

/// Returns whether the step's kernel keeps its weights in a form of its own.
bool pack_weights(const ir::Step& step, plan::WeightStore& weights) {
  if (step.core.element_count().is(0)) return false;
  if (step.multiplies_int8()) return pack_int8_weights(step, weights);
  if (!computes_in_float32(step)) return false;
  if (step.core.is<ir::BlockMatMul>()) return pack_block_weights(step, weights);
  if (step.core.is<ir::GroupedMatMul>()) return pack_grouped_weights(step, weights);
  if (step.core.is<ir::Recurrent>()) return pack_recurrent_weights(step, weights);
  if (step.core.is<ir::MatMul>()) return pack_matmul_weights(step, weights);
  return step.core.is<ir::Conv>() && pack_convolution_weights(step, weights);
}

int64_t weight_count(const ir::Step& step) {
  const bool has_weights = may_pack(step, 1) && step.operands[1].value.is_constant();
  return has_weights ? step.operands[1].value.element_count().sample() : 0;
}

/// `pack_weights` of each step.
std::vector<char> pack_all_weights(const ir::Program& program, plan::WeightStore& weights,
                                   ThreadPool& pool) {
  std::vector<char> packed(program.steps.size());
  // The largest go first, before the forms that enlarge their weights add to peak memory.
  std::vector<std::pair<int64_t, size_t>> order;
  order.reserve(packed.size());
  for (const ir::Step& step : program.steps) order.emplace_back(-weight_count(step), order.size());
  std::ranges::sort(order);
  std::atomic<size_t> next = 0;
  SparePages spares;
  pool.for_each(std::ssize(packed), [&](int64_t /*task*/, int /*thread*/) {
    const size_t i = order[next++].second;
    const SparePages::Exchange exchange(spares);
    packed[i] = static_cast<char>(pack_weights(program.steps[i], weights));
  });
  return packed;
}

struct CpuPrepared final : plan::Prepared {
  CpuPrepared(const ir::Program& program, const plan::Plan& plan, std::span<void* const> constants)
      : program(program), plan(plan), constants(constants) {}

  const ir::Program& program;
  const plan::Plan& plan;
  std::span<void* const> constants;
  std::vector<const Kernel*> kernels;          ///< One for each step of the Plan.
  std::vector<std::unique_ptr<Kernel>> owned;  ///< Those that no other Plan lends it.
};

class CpuExecutable final : public plan::Executable {
 public:
  CpuExecutable(const ir::Program& program, std::shared_ptr<plan::SharedWeights> weights,
                ThreadPool& pool)
      : program_(program),
        weights_(std::move(weights)),
        threads_(pool.threads()),
        constants_(program.buffers.size()) {
    // Constants that kernels read densely go first, or they might have to be unpacked again.
    find_constants(pool, [&](size_t step, size_t k) { return !may_pack(program.steps[step], k); });
    const std::vector<char> packed = pack_all_weights(program, weights_, pool);
    find_constants(pool, [&](size_t step, size_t /*k*/) { return packed[step] == 0; });
  }

  std::unique_ptr<plan::Prepared> prepare(const plan::Plan& plan) const override {
    auto prepared = std::make_unique<CpuPrepared>(program_, plan, constants_);
    for (const plan::PlannedStep& planned : plan.steps)
      prepared->kernels.push_back(add_kernel(*prepared, planned, plan.symbols));
    return prepared;
  }

  std::unique_ptr<plan::Prepared> revise(const plan::Prepared& earlier,
                                         const plan::Plan& revision) const override {
    const auto& base = static_cast<const CpuPrepared&>(earlier);
    auto prepared = std::make_unique<CpuPrepared>(program_, base.plan, constants_);
    prepared->kernels = base.kernels;
    for (const plan::PlannedStep& planned : revision.steps) {
      const auto old =
          std::ranges::lower_bound(base.plan.steps, planned.step, {}, &plan::PlannedStep::step);
      prepared->kernels[old - base.plan.steps.begin()] =
          add_kernel(*prepared, planned, revision.symbols);
    }
    return prepared;
  }

  size_t derived_bytes() const override { return weights_.derived_bytes(); }

 private:
  const Kernel* add_kernel(CpuPrepared& owner, const plan::PlannedStep& planned,
                           SymbolValues symbols) const {
    const Setup setup{program_.steps[planned.step], planned, symbols, weights_, threads_};
    return owner.owned.emplace_back(make_kernel(setup)).get();
  }

  /// Fills in `constants_` for each operand that `is_wanted(step, operand)`.
  template <class IsWanted>
  void find_constants(ThreadPool& pool, const IsWanted& is_wanted) {
    std::set<int> wanted;
    for (size_t i = 0; i < program_.steps.size(); ++i) {
      const std::vector<ir::Operand>& operands = program_.steps[i].operands;
      for (size_t k = 0; k < operands.size(); ++k) {
        const int buffer = operands[k].buffer;
        if (buffer != ir::Operand::kAddresses && constants_[buffer] == nullptr &&
            program_.buffers[buffer].kind == BufferKind::constant && is_wanted(i, k)) {
          wanted.insert(buffer);
        }
      }
    }
    const std::vector<int> buffers(wanted.begin(), wanted.end());
    pool.for_each(std::ssize(buffers), [&](int64_t i, int /*thread*/) {
      const ir::Value& value = program_.buffers[buffers[i]].value;
      constants_[buffers[i]] =
          weights_.get(value, "dense", std::identity(), std::identity()).data();
    });
  }

  const ir::Program& program_;
  mutable plan::WeightStore weights_;
  int threads_;
  std::vector<void*> constants_;  ///< By buffer, for those that a kernel reads as they are.
};

class CpuQueue final : public plan::WorkQueue {
 public:
  CpuQueue(CpuContextPool& contexts, ThreadPool& pool, plan::Cancellation cancellation)
      : contexts_(contexts),
        context_(contexts.borrow()),
        pool_(pool),
        cancellation_(cancellation) {}
  CpuQueue(const CpuQueue&) = delete;
  CpuQueue& operator=(const CpuQueue&) = delete;
  ~CpuQueue() override { contexts_.give_back(std::move(context_)); }

  Tensor allocate(DType dtype, std::vector<int64_t> shape) override {
    return {dtype, std::move(shape)};
  }

  void run(const plan::Prepared& prepared, Tensors inputs, Tensors outputs) override {
    run_steps(static_cast<const CpuPrepared&>(prepared), inputs, outputs, [] {});
  }

  std::vector<plan::StepTime> run_timed(const plan::Prepared& prepared, Tensors inputs,
                                        Tensors outputs) override {
    using Clock = std::chrono::steady_clock;
    std::vector<plan::StepTime> times;
    const Clock::time_point origin = Clock::now();
    double start = 0;
    run_steps(static_cast<const CpuPrepared&>(prepared), inputs, outputs, [&] {
      const double end = std::chrono::duration<double, std::micro>(Clock::now() - origin).count();
      times.push_back({start, end - start});
      start = end;
    });
    return times;
  }

  void copy(const Tensor& source, const Tensor& target) override {
    if (source.byte_count() > 0) std::memmove(target.data(), source.data(), source.byte_count());
  }

 private:
  template <class AfterStep>
  void run_steps(const CpuPrepared& ready, Tensors inputs, Tensors outputs, AfterStep after_step) {
    auto* arena = context_->arena.get<std::byte>(static_cast<int64_t>(ready.plan.arena_bytes));
    std::vector<void*>& buffers = context_->buffers;
    buffers.assign(ready.constants.begin(), ready.constants.end());
    for (size_t i = 0; i < buffers.size(); ++i) {
      const ir::Buffer& buffer = ready.program.buffers[i];
      if (buffer.kind == BufferKind::input) buffers[i] = inputs[buffer.slot].data();
      if (buffer.kind == BufferKind::output) buffers[i] = outputs[buffer.slot].data();
      if (buffer.kind == BufferKind::scratch) buffers[i] = arena + ready.plan.buffers[i].offset;
    }
    context_->workspaces.resize(pool_.threads());
    const Frame frame{buffers, pool_, context_->workspaces, context_->shared, cancellation_};
    for (const Kernel* kernel : ready.kernels) {
      cancellation_.check();
      kernel->run(frame);
      after_step();
    }
  }

  CpuContextPool& contexts_;
  std::unique_ptr<CpuContext> context_;
  ThreadPool& pool_;
  plan::Cancellation cancellation_;
};

class CpuBackend final : public plan::Backend {
 public:
  explicit CpuBackend(std::shared_ptr<ThreadPool> pool) : pool_(std::move(pool)) {}

  std::unique_ptr<plan::Executable> compile(const ir::Program& program) override {
    return std::make_unique<CpuExecutable>(program, weights_, *pool_);
  }
  std::unique_ptr<plan::WorkQueue> open_queue(const plan::QueueOptions& options) override {
    return std::make_unique<CpuQueue>(contexts_, *pool_, options.cancellation);
  }
  ir::Target target() const override { return kTarget; }
  plan::CostModel costs() const override { return {.lanes = 1}; }

  MemoryUsage memory() const override {
    MemoryUsage usage = contexts_.memory();
    usage.weights = weights_->byte_count();
    return usage;
  }
  void release_memory() override { contexts_.drop_idle(); }

 private:
  std::shared_ptr<plan::SharedWeights> weights_ = std::make_shared<plan::SharedWeights>();
  std::shared_ptr<ThreadPool> pool_;
  CpuContextPool contexts_;
};

}  // namespace

std::unique_ptr<plan::Backend> make_backend(std::shared_ptr<ThreadPool> pool) {
  simd::routines();  // Refuses a bad HEADRACE_CPU_ISA now, and not in the middle of a call.
  return std::make_unique<CpuBackend>(std::move(pool));
}

std::string instruction_set() { return simd::routines().name; }

}  // namespace headrace::cpu
