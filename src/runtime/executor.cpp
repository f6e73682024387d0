#include "runtime/executor.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/elements.h"
#include "ir/reference.h"
#include "lower/composite.h"
#include "runtime/uploaded_inputs.h"

namespace headrace::runtime {
namespace {

using lower::Environment;

/// What a segment is handed: first what has arrived at its frontier, and then its imports.
struct SegmentInputs {
  Tensors slots;
  std::vector<int64_t> symbols;

  /// Returns what a frontier knows of the tensors.
  std::vector<lower::Arrival> add_arrivals(Tensors tensors, bool counts_by_size = false) {
    std::vector<lower::Arrival> arrivals;
    arrivals.reserve(tensors.size());
    for (Tensor& tensor : tensors) {
      const bool is_size = counts_by_size && arrivals.empty();
      arrivals.push_back({tensor.dtype(), static_cast<int>(tensor.shape().size()), is_size});
      const std::span<const int64_t> sizes =
          is_size ? tensor.elements<const int64_t>() : std::span(tensor.shape());
      symbols.insert(symbols.end(), sizes.begin(), sizes.end());
      slots.push_back(lower::as_stored(std::move(tensor)));
    }
    return arrivals;
  }
};

class SegmentExecutor {
 public:
  SegmentExecutor(CodeCache& code, Call& call, const Tensors& inputs)
      : code_(code), call_(call), uploaded_(call, inputs) {}

  /// Runs a graph from `segment` to its end, and returns its outputs. A subgraph has `outer`
  /// values.
  Tensors run(std::shared_ptr<CompiledSegment> segment, SegmentInputs inputs,
              const Environment* outer) {
    Environment environment(outer);
    while (true) {
      call_.check_cancelled();
      const lower::Segment& lowered = segment->lowered();
      const bool gives_outputs = outer == nullptr && segment->is_last();

      for (const lower::Import& import : lowered.imports)
        collect_tensors(import, environment, inputs.slots);
      const size_t input_count = inputs.slots.size();
      compute(*segment, inputs, gives_outputs);
      Tensors results;
      results.reserve(lowered.results.size());
      for (const ir::Value& result : lowered.results)
        results.push_back(lower::assemble(result, inputs.slots, inputs.symbols));
      if (gives_outputs) detach_outputs(lowered, input_count, results);
      if (segment->is_last()) return results;

      for (const int id : lowered.released) environment.release(id);
      for (const lower::Export& exported : lowered.exports)
        environment.bind(exported.id, exported.bind(inputs.slots, inputs.symbols));
      inputs.slots.resize(lowered.next->arrivals.size());
      inputs.symbols.resize(lowered.repeated_symbols);
      const auto programs = answer(*segment, std::move(results), environment, inputs);
      segment = programs->find_or_compile(inputs.symbols, environment);
    }
  }

 private:
  class OpaqueStepContext;

  void collect_tensors(const lower::Import& import, const Environment& environment,
                       Tensors& slots) {
    if (import.kind == lower::Import::Kind::unbound) return;
    const lower::Binding& binding = *environment.find(import.id);
    if (import.kind == lower::Import::Kind::exact) {
      slots.insert(slots.end(), binding.tensors.begin(), binding.tensors.end());
      return;
    }
    const lower::Form& form = *binding.form;
    const bool is_worth_keeping = form.holds_large_constant && is_plain(form.value.dtype());
    slots.push_back(lower::as_stored(is_worth_keeping ? code_.elements_of(form.value)
                                                      : lower::assemble(binding)));
  }

  /// Adds to `inputs` what the segment's last node asked for, and returns the Programs that go on.
  std::shared_ptr<ProgramCache> answer(CompiledSegment& segment, Tensors results,
                                       const Environment& environment, SegmentInputs& inputs) {
    const lower::Segment& lowered = segment.lowered();
    if (lowered.step) {
      const auto arrivals = inputs.add_arrivals(run_step(segment, std::move(results), environment));
      return programs_at(*lowered.next, segment.next_key(), arrivals);
    }
    if (!results.empty()) {
      const std::vector<int64_t> read = lower::as_symbols(on_host(results.front(), lowered.origin));
      inputs.symbols.insert(inputs.symbols.end(), read.begin(), read.end());
    }
    return code_.programs_at(segment.next_key(), [&](Compiler& compiler) {
      return std::make_shared<ProgramCache>(compiler, *lowered.next);
    });
  }

  std::shared_ptr<ProgramCache> programs_at(const lower::Frontier& frontier, Key frontier_key,
                                            const std::vector<lower::Arrival>& arrivals) {
    return code_.programs_at(key_of(frontier_key, arrivals), [&](Compiler& compiler) {
      return std::make_shared<ProgramCache>(compiler, frontier.joined_by(arrivals));
    });
  }

  /// Fills the slots after the inputs.
  void compute(CompiledSegment& segment, SegmentInputs& segment_inputs, bool gives_outputs) {
    const lower::Segment& lowered = segment.lowered();
    auto& [slots, symbols] = segment_inputs;
    if (lowered.computed.empty()) return;
    if (segment.is_reference()) {
      for (const Tensor& result : ir::evaluate(lowered.computed, slots, symbols))
        slots.push_back(cloned(result));
      return;
    }
    const auto ready = segment.plan_for(symbols, call_.haste());
    const size_t input_count = slots.size();
    slots.resize(input_count + lowered.computed.size());
    const std::span inputs = std::span(slots).first(input_count);
    const std::span outputs = std::span(slots).subspan(input_count);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const DType dtype = lowered.computed[i].dtype();
      const int output = gives_outputs ? segment.output_in_slot(input_count + i) : -1;
      outputs[i] = output >= 0 ? call_.allocate_output(output, dtype, ready->output_shapes[i],
                                                       inputs, segment.shared_binding(i))
                               : call_.allocate(call_.device(), dtype, ready->output_shapes[i]);
    }
    call_.run(segment, symbols, *ready, uploaded_.in_place_of(inputs), outputs);
    segment.keep(ready);
    if (call_.device() != Device::cpu() && !call_.is_captured()) segment.plan_ahead(symbols);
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

  Tensors run_step(CompiledSegment& segment, Tensors operands, const Environment& environment);

  CodeCache& code_;
  Call& call_;
  UploadedInputs uploaded_;
  bool has_waited_ = false;
};

class SegmentExecutor::OpaqueStepContext final : public lower::StepContext {
 public:
  OpaqueStepContext(SegmentExecutor& executor, CompiledSegment& segment,
                    const Environment& environment)
      : executor_(executor), call_(executor.call_), segment_(segment), captured_(&environment) {
    if (!segment.lowered().body || call_.device() == Device::cpu()) return;
    // What a body reads is uploaded once, and not in each iteration. A condition the host may read.
    for (const int id : segment.lowered().body->captures) {
      const lower::Binding* outer = environment.find(id);
      if (outer == nullptr) continue;
      lower::Binding uploaded = *outer;
      for (Tensor& tensor : uploaded.tensors) {
        const bool is_condition = tensor.dtype() == DType::boolean && tensor.element_count() == 1;
        if (!is_condition) tensor = call_.to_device(tensor);
      }
      captured_.bind(id, std::move(uploaded));
    }
  }

  Device device() const override { return call_.device(); }
  void check_cancelled() override { call_.check_cancelled(); }

  void note_mishap(const std::string& what) override {
    call_.note_mishap(text("{}: {}", segment_.lowered().origin, what));
  }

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
    return executor_.run(std::move(first), std::move(segment_inputs), &captured_);
  }

  std::vector<TensorInfo> describe_body(const Tensors& inputs) override {
    std::vector<TensorInfo> outputs;
    for (const onnx::Declaration& output : segment_.lowered().body.value().start.graph->outputs)
      outputs.push_back(output.info);
    try {
      const auto [first, segment_inputs] = enter_body(inputs);
      for (size_t i = 0; i < outputs.size() && first->is_last(); ++i) {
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
    SegmentInputs segment_inputs;
    const auto arrivals = segment_inputs.add_arrivals(inputs, by_size);
    auto first = executor_.programs_at(body.start, segment_.body_key(), arrivals)
                     ->find_or_compile(segment_inputs.symbols, captured_);
    if (body.counts && !by_size && first->lowered().reads_counter) {
      segment_.count_by_size();
      return enter_body(inputs);
    }
    return {std::move(first), std::move(segment_inputs)};
  }

  SegmentExecutor& executor_;
  Call& call_;
  CompiledSegment& segment_;
  Environment captured_;
};

Tensors SegmentExecutor::run_step(CompiledSegment& segment, Tensors operands,
                                  const Environment& environment) {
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
  OpaqueStepContext context(*this, segment, environment);
  try {
    return step.run(operands, context);
  } catch (const ShapeError& error) {
    throw ShapeError(Error(error.kind(), text("{}: {}", lowered.origin, error.what())));
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", lowered.origin, error.what());
  }
}

}  // namespace

Tensors execute(CodeCache& code, ProgramCache& entry, Tensors inputs, std::vector<int64_t> symbols,
                Call& call) {
  for (Tensor& input : inputs) input = lower::as_stored(std::move(input));
  auto first = entry.find_or_compile(symbols);
  SegmentExecutor executor(code, call, inputs);
  return executor.run(std::move(first), {std::move(inputs), std::move(symbols)},
                      /*outer=*/nullptr);
}

}  // namespace headrace::runtime
