#include "headrace/session.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "headrace/system.h"
#include "ir/reference.h"
#include "runtime/context_pool.h"
#include "runtime/devices.h"
#include "runtime/host_blocks.h"
#include "runtime/program_cache.h"
#include "runtime/signature.h"

namespace headrace {
namespace {

using runtime::CallShapes;
using runtime::CompiledSegment;
using runtime::ProgramCache;
using Tensors = std::vector<Tensor>;

constexpr size_t kMostRankCombinations = 16;

bool overlap(const Tensor& a, const Tensor& b) {
  const auto x = reinterpret_cast<uintptr_t>(a.data()), y = reinterpret_cast<uintptr_t>(b.data());
  return a.device() == b.device() && x < y + b.byte_count() && y < x + a.byte_count();
}

}  // namespace

class Session::Impl {
 public:
  Impl(onnx::Model model, const SessionOptions& options)
      : device_(runtime::choose_device(options)),
        model_(std::move(model)),
        signature_(model_, device_),
        backend_(options.reference ? nullptr : runtime::make_backend(device_, options)),
        compiler_{model_, backend_.get(), runtime::target_for(device_)},
        entries_(kMostRankCombinations) {
    if (options.compile_ahead) compile_ahead();
  }

  Tensors run(const NamedTensors& inputs, const RunOptions& options) {
    CallShapes call;
    Tensors tensors = signature_.accept(inputs, call);
    signature_.accept(options);
    const std::shared_ptr<ProgramCache> entry = entry_for(call);
    std::vector<int64_t> symbols = call.symbols;
    // Each segment owns the cache that the next comes from.
    std::vector<std::shared_ptr<CompiledSegment>> path;
    for (ProgramCache* cache = entry.get(); cache != nullptr; cache = path.back()->next()) {
      CompiledSegment& segment = *path.emplace_back(compile(*cache, symbols, call));
      tensors = backend_ ? run_segment(segment, tensors, symbols, options)
                         : run_reference(segment, tensors, symbols);
      if (segment.next() == nullptr) break;
      const std::vector<int64_t> read = ops::as_symbols(copy_to(tensors.back(), Device::cpu()));
      symbols.insert(symbols.end(), read.begin(), read.end());
      tensors.pop_back();
    }
    if (!options.output_buffers.empty()) deliver(tensors, options);
    return tensors;
  }

  PlanReport inspect(const NamedShapes& input_shapes) {
    if (!backend_) fail(ErrorKind::invalid_argument, "the reference has no kernels to inspect");
    const CallShapes call = signature_.accept(input_shapes);
    const std::shared_ptr<ProgramCache> entry = entry_for(call);
    const std::shared_ptr<CompiledSegment> segment = compile(*entry, call.symbols, call);
    const auto ready = segment->plan_for(call.symbols);
    PlanReport report{
        {}, ready->plan.arena_bytes, backend_->weight_bytes(), segment->next() == nullptr};
    for (const plan::PlannedStep& planned : ready->plan.steps) {
      const ir::Step& step = segment->program().steps[planned.step];
      report.kernels.push_back(
          {describe(step), step.core.origin(), step.output_dtype(), planned.core_shape});
    }
    return report;
  }

 private:
  void compile_ahead() {
    const auto guess = signature_.guess();
    if (!guess) return;
    try {
      const auto segment = entry_for(*guess)->find_or_compile(guess->symbols);
      if (backend_ && signature_.has_fixed_shapes()) segment->plan_for(guess->symbols);
    } catch (const Error& error) {
      // These two may be the guess's fault, and a real call will tell.
      if (error.kind() != ErrorKind::invalid_argument && error.kind() != ErrorKind::out_of_memory)
        throw;
    }
  }

  std::shared_ptr<ProgramCache> entry_for(const CallShapes& call) {
    const Key key = key_of(call.ranks);
    const std::scoped_lock lock(mutex_);
    if (const auto* found = entries_.find(key)) return *found;
    return entries_.insert(key,
                           std::make_shared<ProgramCache>(compiler_, model_.entry(call.ranks)));
  }

  std::shared_ptr<CompiledSegment> compile(ProgramCache& cache, SymbolValues symbols,
                                           const CallShapes& call) const {
    try {
      return cache.find_or_compile(symbols);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::invalid_argument) throw;
      fail(error.kind(), "{} ({}); check the inputs against those the model was exported for",
           error.what(), signature_.describe(call));
    }
  }

  Tensors run_segment(CompiledSegment& segment, const Tensors& inputs, SymbolValues symbols,
                      const RunOptions& options) {
    const auto ready = segment.plan_for(symbols);
    const bool is_last = segment.next() == nullptr;
    Tensors outputs, computed;
    outputs.reserve(segment.outputs().size());
    computed.reserve(segment.outputs().size());
    for (const ir::Value& value : segment.outputs()) {
      if (segment.passes_on(value)) {
        outputs.push_back(inputs[value.as<ir::Input>()->index]);
        continue;
      }
      const std::vector<int64_t>& shape = ready->output_shapes[outputs.size()];
      const Tensor* buffer =
          is_last ? buffer_for(outputs.size(), value.dtype(), shape, options) : nullptr;
      const auto is_read = [&](const Tensor& input) { return overlap(*buffer, input); };
      if (buffer != nullptr && std::ranges::none_of(inputs, is_read)) {
        outputs.push_back(*buffer);
      } else {
        outputs.push_back(
            allocate(is_last ? options.output_device : device_, value.dtype(), shape));
      }
      computed.push_back(outputs.back());
    }
    if (!ready->plan.steps.empty())
      contexts_.borrow(*backend_)->run(*ready->prepared, inputs, computed);
    return outputs;
  }

  Tensor allocate(Device device, DType dtype, const std::vector<int64_t>& shape) {
    return device == Device::cpu() ? host_blocks_->allocate(dtype, shape)
                                   : runtime::allocate(device, dtype, shape);
  }

  static Tensors run_reference(const CompiledSegment& segment, const Tensors& inputs,
                               SymbolValues symbols) {
    Tensors outputs = ir::evaluate(segment.outputs(), inputs, symbols);
    for (Tensor& output : outputs) output = copy_to(output, Device::cpu());
    return outputs;
  }

  /// The caller's buffer for an output, if there is one.
  const Tensor* buffer_for(size_t index, DType dtype, const std::vector<int64_t>& shape,
                           const RunOptions& options) const {
    const auto found = options.output_buffers.find(signature_.outputs()[index].name);
    if (found == options.output_buffers.end()) return nullptr;
    const auto& [name, buffer] = *found;
    if (buffer.dtype() != dtype || buffer.shape() != shape) {
      fail(ErrorKind::invalid_argument,
           "output '{}' is {} {}, but the buffer given for it is {} {}", name, dtype, shape,
           buffer.dtype(), buffer.shape());
    }
    return &buffer;
  }

  /// Fills the caller's buffers that could not be written directly.
  void deliver(Tensors& outputs, const RunOptions& options) const {
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor* buffer = buffer_for(i, outputs[i].dtype(), outputs[i].shape(), options);
      if (buffer == nullptr || buffer->data() == outputs[i].data()) continue;
      runtime::copy(outputs[i], *buffer);
      outputs[i] = *buffer;
    }
  }

  friend Session;

  const Device device_;
  const ops::Lowering model_;
  const runtime::Signature signature_;
  const std::unique_ptr<plan::Backend> backend_;
  runtime::Compiler compiler_;
  runtime::ContextPool contexts_;
  const std::shared_ptr<runtime::HostBlocks> host_blocks_ = std::make_shared<runtime::HostBlocks>();
  std::mutex mutex_;
  LruCache<std::shared_ptr<ProgramCache>> entries_;  ///< By the ranks of the inputs.
};

Session Session::from_file(const std::filesystem::path& path, const SessionOptions& options) {
  return Session(std::make_shared<Impl>(onnx::load_model(path), options));
}

Session Session::from_bytes(std::span<const std::byte> model, const SessionOptions& options) {
  const std::string_view bytes(reinterpret_cast<const char*>(model.data()), model.size());
  return Session(std::make_shared<Impl>(onnx::parse_model(bytes), options));
}

const std::vector<TensorInfo>& Session::inputs() const {
  return impl_->signature_.required_inputs();
}
const std::vector<TensorInfo>& Session::outputs() const { return impl_->signature_.outputs(); }
Device Session::device() const { return impl_->device_; }

Tensors Session::run(const NamedTensors& inputs, const RunOptions& options) const {
  return impl_->run(inputs, options);
}

PlanReport Session::inspect(const NamedShapes& input_shapes) const {
  return impl_->inspect(input_shapes);
}

SessionStatistics Session::statistics() const {
  return {impl_->compiler_.programs_compiled, impl_->compiler_.plans_made};
}

}  // namespace headrace
