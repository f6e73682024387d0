#include "runtime/executor.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/elements.h"
#include "ir/reference.h"
#include "lower/composite.h"

namespace headrace::runtime {
namespace {

using SymbolSizes = std::vector<int64_t>;

/// One of a segment's results, from its slots.
Tensor assemble(const ir::Value& result, const Tensors& slots, SymbolValues symbols) {
  if (const auto* input = result.as<ir::Input>()) return slots[input->index];
  if (result.is<ir::Constant>()) return ir::evaluate(result);
  if (const auto* sizes = result.as<ir::Sizes>()) {
    return from_integers(result.dtype(), samples(result.shape()), evaluate(sizes->values, symbols));
  }
  if (result.dtype() == DType::none) return Tensor::none();
  Tensors parts;
  for (const ir::Value& part : result.inputs()) parts.push_back(assemble(part, slots, symbols));
  return result.dtype() == DType::sequence ? Tensor::sequence(std::move(parts))
                                           : reinterpreted(parts.front(), result.dtype());
}

/// Programs see only the bits of a small type.
Tensor as_stored(Tensor tensor) {
  if (!lower::is_small(tensor.dtype())) return tensor;
  return reinterpreted(tensor, lower::storage_type(tensor.dtype()));
}

/// The inputs of a segment that is about to run, and their symbols.
struct SegmentInputs {
  Tensors slots;
  SymbolSizes symbols;

  /// Adds the tensors, and returns the Programs that take them.
  std::shared_ptr<ProgramCache> arrive(Junction& junction, Tensors tensors,
                                       bool counts_by_size = false) {
    std::vector<lower::Arrival> arrivals;
    arrivals.reserve(tensors.size());
    for (Tensor& tensor : tensors) {
      const bool is_size = counts_by_size && arrivals.empty();
      arrivals.push_back({tensor.dtype(), static_cast<int>(tensor.shape().size()), is_size});
      const std::span<const int64_t> sizes =
          is_size ? tensor.elements<const int64_t>() : std::span(tensor.shape());
      symbols.insert(symbols.end(), sizes.begin(), sizes.end());
      slots.push_back(as_stored(std::move(tensor)));
    }
    return junction.programs_for(std::move(arrivals));
  }

  SegmentInputs with_only(const std::vector<int>& kept) const {
    SegmentInputs segment_inputs{{}, symbols};
    segment_inputs.slots.reserve(2 * kept.size() + 8);
    for (const int slot : kept) segment_inputs.slots.push_back(slots[slot]);
    return segment_inputs;
  }
};

class SegmentExecutor {
 public:
  explicit SegmentExecutor(Call& call) : call_(call) {}

  /// Runs a graph from `segment` to its end, and returns its outputs.
  Tensors run(std::shared_ptr<CompiledSegment> segment, SegmentInputs segment_inputs,
              bool is_main) {
    while (true) {
      call_.check_cancelled();
      const lower::Segment& lowered = segment->lowered();
      const bool gives_outputs = is_main && segment->next() == nullptr;
      const size_t input_count = segment_inputs.slots.size();
      compute(*segment, segment_inputs, gives_outputs);
      Tensors results;
      results.reserve(lowered.results.size());
      for (const ir::Value& result : lowered.results) {
        results.push_back(assemble(result, segment_inputs.slots, segment_inputs.symbols));
      }
      if (gives_outputs) detach_outputs(lowered, input_count, results);
      if (segment->next() == nullptr) return results;

      Tensors arrivals;
      if (lowered.step) {
        arrivals = run_step(*segment, std::move(results), segment_inputs);
      } else {
        const SymbolSizes read = lower::as_symbols(on_host(results.front(), lowered.origin));
        segment_inputs.symbols.insert(segment_inputs.symbols.end(), read.begin(), read.end());
      }
      segment_inputs = segment_inputs.with_only(lowered.kept);
      const auto programs = segment_inputs.arrive(*segment->next(), std::move(arrivals));
      segment = programs->find_or_compile(segment_inputs.symbols);
    }
  }

 private:
  class OpaqueStepContext;

  /// Fills the slots after the inputs.
  void compute(CompiledSegment& segment, SegmentInputs& segment_inputs, bool gives_outputs) {
    const lower::Segment& lowered = segment.lowered();
    Tensors& slots = segment_inputs.slots;
    if (lowered.computed.empty()) return;
    if (segment.is_reference()) {
      for (const Tensor& result : ir::evaluate(lowered.computed, slots, segment_inputs.symbols)) {
        slots.push_back(cloned(result));
      }
      return;
    }
    const auto ready = segment.plan_for(segment_inputs.symbols);
    const size_t input_count = slots.size();
    slots.resize(input_count + lowered.computed.size());
    const std::span inputs = std::span(slots).first(input_count);
    const std::span outputs = std::span(slots).subspan(input_count);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const DType dtype = lowered.computed[i].dtype();
      const int output = gives_outputs ? segment.output_in_slot(input_count + i) : -1;
      outputs[i] = output >= 0
                       ? call_.allocate_output(output, dtype, ready->output_shapes[i], inputs)
                       : call_.allocate(call_.device(), dtype, ready->output_shapes[i]);
    }
    call_.run(segment, segment_inputs.symbols, *ready, inputs, outputs);
    segment.keep(ready);
    if (call_.device() != Device::cpu() && !call_.is_captured())
      segment.plan_ahead(segment_inputs.symbols);
  }

  /// Copies each of the model's outputs that was not computed for the purpose.
  void detach_outputs(const lower::Segment& lowered, size_t input_count, Tensors& outputs) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto* slot = lower::storage_of(lowered.results[i]).as<ir::Input>();
      if (slot == nullptr || std::cmp_less(slot->index, input_count))
        outputs[i] = copy_of(outputs[i]);
    }
  }

  Tensor copy_of(const Tensor& value) {
    if (value.dtype() == DType::sequence) {
      const auto is_map = [](const Tensor& item) { return item.dtype() == DType::map; };
      if (std::ranges::all_of(value.items(), is_map)) return value;
      Tensors items;
      for (const Tensor& item : value.items()) items.push_back(copy_of(item));
      return Tensor::sequence(std::move(items));
    }
    if (!is_plain(value.dtype())) return cloned(value);
    // Until the host has read something, a copy must take its turn on the stream.
    if (value.device() == Device::cpu() && has_waited_) return cloned(value);
    Tensor copy = call_.allocate(call_.device(), value.dtype(), value.shape());
    call_.copy(value, copy);
    return copy;
  }

  // After the first wait, what lies on the host is complete: no pending work of this call writes
  // there.
  Tensor on_host(const Tensor& tensor, const std::string& reader) {
    if (has_waited_ && tensor.device() == Device::cpu()) return tensor;
    has_waited_ = true;
    return call_.to_host(tensor, reader);
  }

  Tensors run_step(CompiledSegment& segment, Tensors operands, const SegmentInputs& segment_inputs);

  Call& call_;
  bool has_waited_ = false;
};

class SegmentExecutor::OpaqueStepContext final : public lower::StepContext {
 public:
  OpaqueStepContext(SegmentExecutor& executor, CompiledSegment& segment,
                    const SegmentInputs& segment_inputs)
      : executor_(executor), call_(executor.call_), segment_(segment) {
    if (!segment.lowered().body) return;
    // What a body reads is uploaded once, and not in each iteration. A condition the host may read.
    captured_ = segment_inputs.with_only(segment.lowered().body->captured);
    for (Tensor& tensor : captured_.slots) {
      const bool is_condition = tensor.dtype() == DType::boolean && tensor.element_count() == 1;
      if (!is_condition) tensor = call_.to_device(tensor);
    }
  }

  Device device() const override { return call_.device(); }
  void check_cancelled() override { call_.check_cancelled(); }

  void enqueue(const std::function<void(void*)>& work) override { call_.enqueue(work); }

  Tensor allocate(Device device, DType dtype, std::vector<int64_t> shape) override {
    return call_.allocate(device, dtype, shape);
  }

  void copy(const Tensor& source, const Tensor& target) override {
    call_.copy(source, target);
    if (target.device() != device()) call_.to_host(target, segment_.lowered().origin);
  }

  void wait() override { call_.to_host(Tensor::none(), segment_.lowered().origin); }

  Tensor to_host(const Tensor& tensor) override {
    return executor_.on_host(tensor, segment_.lowered().origin);
  }

  void parallel_for(int64_t count, const std::function<void(int64_t)>& task) override {
    call_.pool().for_each(count, [&](int64_t index, int /*thread*/) { task(index); });
  }

  Tensors run_body(const Tensors& inputs) override {
    auto [first, segment_inputs] = enter_body(inputs);
    return executor_.run(std::move(first), std::move(segment_inputs), /*is_main=*/false);
  }

  std::vector<TensorInfo> describe_body(const Tensors& inputs) override {
    std::vector<TensorInfo> outputs;
    for (const onnx::Declaration& output : segment_.body()->graph().outputs)
      outputs.push_back(output.info);
    try {
      const auto [first, segment_inputs] = enter_body(inputs);
      for (size_t i = 0; i < outputs.size() && first->next() == nullptr; ++i) {
        const ir::Value& result = first->lowered().results[i];
        std::vector<Extent> shape;
        for (const int64_t size : evaluate(result.shape(), segment_inputs.symbols))
          shape.push_back({size, ""});
        outputs[i] = {outputs[i].name, result.dtype(), shape};
      }
    } catch (const ShapeError&) {
      // A body that never runs need not fit its inputs.
      return outputs;
    }
    return outputs;
  }

 private:
  // A counter is data, so that all iterations share a Plan. But if the body would have to read it
  // back, as for the start of a Slice, then it is a size instead, which the host already knows.
  std::pair<std::shared_ptr<CompiledSegment>, SegmentInputs> enter_body(const Tensors& inputs) {
    const lower::Body& body = segment_.lowered().body.value();
    const bool by_size = segment_.counts_by_size();
    SegmentInputs segment_inputs = captured_;
    const auto programs = segment_inputs.arrive(*segment_.body(), inputs, by_size);
    auto first = programs->find_or_compile(segment_inputs.symbols);
    if (body.counts && !by_size && first->lowered().reads_counter) {
      segment_.count_by_size();
      return enter_body(inputs);
    }
    return {std::move(first), std::move(segment_inputs)};
  }

  SegmentExecutor& executor_;
  Call& call_;
  CompiledSegment& segment_;
  SegmentInputs captured_;
};

Tensors SegmentExecutor::run_step(CompiledSegment& segment, Tensors operands,
                                  const SegmentInputs& segment_inputs) {
  const lower::Segment& lowered = segment.lowered();
  const lower::Opaque& step = lowered.step.value();
  // Work on the host cannot be captured, even if it reads nothing. A loop only enqueues.
  if (!lowered.body && std::ranges::count(step.sides, lower::Side::host) > 0) {
    on_host(Tensor::none(), lowered.origin);
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!is_plain(operands[i].dtype())) continue;
    if (step.side_of(i) == lower::Side::host &&
        lower::storage_of(lowered.results[i]).is<ir::Input>()) {
      operands[i] = on_host(operands[i], lowered.origin);
    }
    if (step.side_of(i) == lower::Side::device) operands[i] = call_.to_device(operands[i]);
  }
  OpaqueStepContext context(*this, segment, segment_inputs);
  try {
    return step.run(operands, context);
  } catch (const ShapeError& error) {
    throw ShapeError(Error(error.kind(), text("{}: {}", lowered.origin, error.what())));
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", lowered.origin, error.what());
  }
}

}  // namespace

Tensors execute(ProgramCache& entry, Tensors inputs, SymbolSizes symbols, Call& call) {
  for (Tensor& input : inputs) input = as_stored(std::move(input));
  auto first = entry.find_or_compile(symbols);
  return SegmentExecutor(call).run(std::move(first), {std::move(inputs), std::move(symbols)},
                                   /*is_main=*/true);
}

}  // namespace headrace::runtime
