#include "runtime/executor.h"

#include <memory>

#include "base/elements.h"
#include "ir/reference.h"

namespace headrace::runtime {
namespace {

Tensors run_segment(CompiledSegment& segment, const Tensors& inputs, SymbolValues symbols,
                    Call& call) {
  const auto ready = segment.plan_for(symbols);
  Tensors outputs, computed;
  outputs.reserve(segment.outputs().size());
  computed.reserve(segment.outputs().size());
  for (const ir::Value& value : segment.outputs()) {
    if (segment.passes_on(value)) {
      outputs.push_back(inputs[value.as<ir::Input>()->index]);
      continue;
    }
    const std::vector<int64_t>& shape = ready->output_shapes[outputs.size()];
    outputs.push_back(segment.next() == nullptr
                          ? call.allocate_output(outputs.size(), value.dtype(), shape, inputs)
                          : call.allocate(call.device(), value.dtype(), shape));
    computed.push_back(outputs.back());
  }
  call.run(segment.program(), *ready, inputs, computed);
  return outputs;
}

Tensors run_reference(const CompiledSegment& segment, const Tensors& inputs, SymbolValues symbols) {
  Tensors outputs = ir::evaluate(segment.outputs(), inputs, symbols);
  for (Tensor& output : outputs) output = cloned(output);
  return outputs;
}

}  // namespace

Tensors execute(ProgramCache& entry, Tensors tensors, std::vector<int64_t> symbols, Call& call) {
  // Each segment owns the cache that the next comes from.
  std::vector<std::shared_ptr<CompiledSegment>> path;
  for (ProgramCache* cache = &entry;; cache = path.back()->next()) {
    call.check_cancelled();
    CompiledSegment& segment = *path.emplace_back(cache->find_or_compile(symbols));
    tensors = segment.is_reference() ? run_reference(segment, tensors, symbols)
                                     : run_segment(segment, tensors, symbols, call);
    if (segment.next() == nullptr) return tensors;
    const std::vector<int64_t> read =
        ops::as_symbols(call.to_host(tensors.back(), segment.next()->first_node()));
    symbols.insert(symbols.end(), read.begin(), read.end());
    tensors.pop_back();
  }
}

}  // namespace headrace::runtime
