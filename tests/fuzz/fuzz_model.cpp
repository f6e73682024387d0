// The input is a model. It is lowered, compiled and run on the CPU, on made-up inputs of two sizes.
//
// A valid model may take any time and memory. So this machine is a small one: it refuses large
// tensors as a full one would, and cancels a model that has cost enough.
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>

#include "base/dtype.h"
#include "base/elements.h"
#include "cpu/backend.h"
#include "fuzzing.h"
#include "ops/families.h"
#include "plan/cost.h"
#include "runtime/executor.h"
#include "runtime/signature.h"

// The linker sends the library's calls here.
extern "C" int __real_posix_memalign(void** memory, size_t alignment, size_t bytes);
extern "C" int __wrap_posix_memalign(void** memory, size_t alignment, size_t bytes) {
  constexpr size_t kLargestBlock = 1 << 20;
  return bytes > kLargestBlock ? ENOMEM : __real_posix_memalign(memory, alignment, bytes);
}

// Without mappings of its own, the library takes memory that AddressSanitizer watches.
extern "C" void* __real_mmap(void* at, size_t bytes, int access, int flags, int file, off_t offset);
extern "C" void* __wrap_mmap(void* at, size_t bytes, int access, int flags, int file,
                             off_t offset) {
  return file < 0 ? MAP_FAILED : __real_mmap(at, bytes, access, flags, file, offset);
}

namespace headrace::fuzzing {
namespace {

constexpr double kMostCostOfPlan = 4e6;
constexpr int kMostCancellationChecks = 200;

class FrugalExecutable final : public plan::Executable {
 public:
  FrugalExecutable(const ir::Program& program, plan::Backend& cpu)
      : program_(program), on_cpu_(cpu.compile(program)) {}

  std::unique_ptr<plan::Prepared> prepare(const plan::Plan& plan) const override {
    double total = 0;
    for (const plan::PlannedStep& step : plan.steps) {
      const plan::Cost cost = cost_of(program_, plan, step);
      total += cost.flops + cost.bytes;
    }
    if (total > kMostCostOfPlan) throw Error(ErrorKind::cancelled, "the plan costs too much");
    return on_cpu_->prepare(plan);
  }

 private:
  const ir::Program& program_;
  std::unique_ptr<plan::Executable> on_cpu_;
};

class FrugalBackend final : public plan::Backend {
 public:
  explicit FrugalBackend(std::shared_ptr<ThreadPool> pool)
      : cpu_(cpu::make_backend(std::move(pool))) {}

  std::unique_ptr<plan::Executable> compile(const ir::Program& program) override {
    return std::make_unique<FrugalExecutable>(program, *cpu_);
  }
  std::unique_ptr<plan::WorkQueue> open_queue(const plan::QueueOptions& options) override {
    return cpu_->open_queue(options);
  }
  ir::Target target() const override { return cpu_->target(); }
  plan::CostModel costs() const override { return cpu_->costs(); }
  MemoryUsage memory() const override { return cpu_->memory(); }
  void release_memory() override { cpu_->release_memory(); }

 private:
  std::unique_ptr<plan::Backend> cpu_;
};

/// Small whole numbers, which make sense as indices, sizes and conditions too.
Tensor made_up(const TensorInfo& info, int64_t free_size) {
  if (info.dtype == DType::none) return Tensor::none();
  if (info.dtype == DType::sequence)
    return Tensor::sequence({made_up(info.contents[0], free_size)});
  if (info.dtype == DType::map) {
    const auto vector = [&](int part) {
      return made_up({"", info.contents[part].dtype, std::nullopt}, free_size);
    };
    if (!is_array(info.contents[1].dtype)) return Tensor::none();
    return Tensor::map(vector(0), vector(1));
  }
  std::vector<int64_t> shape;
  for (const Extent& extent : info.shape.value_or(std::vector<Extent>(1)))
    shape.push_back(extent.size.value_or(free_size));
  Tensor tensor(info.dtype, shape);
  if (info.dtype == DType::string) {
    std::ranges::fill(tensor.elements<std::string>(), "1 a,B");
  } else if (is_computable(info.dtype)) {
    std::vector<int64_t> numbers(tensor.element_count());
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = (std::ssize(numbers) + i) % free_size;
    tensor = from_integers(info.dtype, shape, numbers);
  } else {
    std::fill_n(static_cast<char*>(tensor.data()), tensor.byte_count(), 1);
  }
  return tensor;
}

/// An input that has a default is fed just that, so that it is data and still easy to mutate.
NamedTensors inputs_for(const lower::Lowering& model, const NamedTensors& defaults,
                        int64_t free_size) {
  NamedTensors inputs;
  for (const onnx::Declaration& input : model.graph().inputs) {
    const auto given = defaults.find(input.name.text);
    inputs.emplace(input.name.text,
                   given != defaults.end() ? given->second : made_up(input.info, free_size));
  }
  return inputs;
}

template <class Work>
void unless_refused(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::internal) report(error.what());
  }
}

void load_and_run(std::string_view bytes) {
  onnx::Model parsed = onnx::parse_model(bytes, {scratch_folder()});
  NamedTensors defaults;
  for (const onnx::Initializer& weight : parsed.graph.initializers)
    defaults.emplace(weight.name.text, weight.tensor);
  const lower::Lowering model(std::move(parsed), ops::builtin_operators());
  const runtime::Signature signature(model, Device::cpu());
  const auto pool = make_thread_pool(1);
  const auto blocks = std::make_shared<runtime::HostBlocks>();
  FrugalBackend backend(pool);
  runtime::Compiler compiler{model, &backend, Device::cpu()};
  const runtime::Call::Model shared{Device::cpu(), backend, *pool, *blocks, signature.outputs()};

  // Both sizes have the same ranks, so the second call reuses the Program if its guards allow.
  runtime::CodeCache code(compiler);
  std::optional<runtime::ProgramCache> programs;
  for (const int64_t free_size : {2, 3}) {
    unless_refused([&] {
      runtime::CallShapes shapes;
      const auto tensors = signature.accept(inputs_for(model, defaults, free_size), shapes);
      if (!programs) programs.emplace(compiler, model.entry(shapes.ranks));
      const RunOptions options{
          .is_cancelled = [checks = 0]() mutable { return ++checks > kMostCancellationChecks; }};
      runtime::Call call(shared, options, std::nullopt, /*waits=*/true);
      runtime::Tensors outputs = execute(code, *programs, tensors, shapes.symbols, call);
      call.finish(outputs, {});
    });
  }
}

}  // namespace

void fuzz(std::string_view input) {
  [[maybe_unused]] static const auto weights = write_scratch("weights", std::string(256, '\1'));
  unless_refused([&] { load_and_run(input); });
}

}  // namespace headrace::fuzzing
